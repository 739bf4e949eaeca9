"""What confinement adds to the start of a server."""

import time
from statistics import median

from bench.load import BenchmarkError
from support.prying import ACCOUNTS, prying

STARTS = 21


def added_to_a_start() -> float:
    """In seconds. Each new user's first call starts a process, confined and unconfined in turn."""
    seconds: dict[str, list[float]] = {"pry": [], "free": []}
    with prying(ACCOUNTS[0]) as pry:
        pry.gateway.add_server("free", pry.server, sandbox="off")
        pry.start(write=["."], network=["example.invalid"])
        for number in range(STARTS):
            client = pry.gateway.client(sub=f"user-{number}")
            for server, times in seconds.items():
                started = time.perf_counter()
                if not client.call(f"{server}__run", {"code": "1"}).ok:
                    raise BenchmarkError(f"The server did not start:\n{pry.gateway.log}")
                times.append(time.perf_counter() - started)
    return median(seconds["pry"]) - median(seconds["free"])
