"""The processes under measurement. Each proxy gets one core, and everything else another."""

import os
import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path

from bench.configuration import gateway_settings, nginx_settings
from bench.load import BenchmarkError, Round, Target, run_round
from bench.workloads import WRITE, Workload
from support.client import Client
from support.gateway import Gateway
from support.machine import BINARY, eventually, free_port, listening

CONNECTIONS = 32


class Stage:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise BenchmarkError("The benchmark needs two cores.")
        os.sched_setaffinity(0, {cores[0]})
        self._on_proxy_core = ["taskset", "--cpu-list", str(cores[-1])]

        fixture, fixture_port = str(BINARY.with_name("countersign-fixture")), free_port()
        cleanup.enter_context(listening([fixture, f"127.0.0.1:{fixture_port}"], fixture_port))

        self._nginx_port = free_port()
        (folder / "nginx.conf").write_text(nginx_settings(folder, self._nginx_port, fixture_port))
        nginx = [*self._on_proxy_core, "nginx", "-e", "stderr", "-c", str(folder / "nginx.conf")]
        self.nginx_pid: int = cleanup.enter_context(listening(nginx, self._nginx_port)).pid

        self.gateway = Gateway(folder)
        stdio_fixture = ["taskset", "--cpu-list", str(cores[0]), fixture, "stdio"]
        self.gateway.config |= gateway_settings(f"http://127.0.0.1:{fixture_port}", stdio_fixture)
        self._token: str = self.gateway.issuer.token(exp=int(time.time()) + 86_400)
        cleanup.callback(self.gateway.stop)

    def restart_gateway(self, *wrapper: str) -> float:
        """Returns the seconds until it was ready."""
        self.gateway.stop()
        started = time.perf_counter()
        self.gateway.serve([*self._on_proxy_core, *wrapper])
        return time.perf_counter() - started

    def check_filtering(self) -> None:
        listed = len(Client(f"{self.gateway.url}/mcp/catalog", self._token).tools())
        if listed != 500:
            raise BenchmarkError(f"The gateway lists {listed} of the catalog's tools, not 500.")

    def load_nginx(self, workload: Workload, connections: int, seconds: int) -> Round:
        """nginx cannot run a stdio server, so that call goes to the fixture over HTTP."""
        url = f"http://127.0.0.1:{self._nginx_port}/{workload.server}"
        return run_round(
            Target(self.nginx_pid, url, self._token, workload.tool), workload, connections, seconds
        )

    def load_gateway(self, workload: Workload, connections: int, seconds: int) -> Round:
        path = "/mcp" if workload.tool else f"/mcp/{workload.server}"
        tool = workload.tool and f"{workload.server}__{workload.tool}"
        target = Target(self.gateway.pid, self.gateway.url + path, self._token, tool)
        before = self._settled_records()
        result = run_round(target, workload, connections, seconds)
        written = self._settled_records() - before
        # Calls still in flight when wrk stops are recorded, but wrk does not count them.
        if (
            not result.requests * workload.records
            <= written
            <= (result.requests + connections) * workload.records
        ):
            raise BenchmarkError(f"{result.requests} requests left {written} audit records.")
        return result

    def load_writes(self, seconds: int) -> tuple[Round, int]:
        """A round of calls that need a synced record, and the disk syncs it took."""
        trace = self.gateway.folder / "syncs"
        self.restart_gateway(
            "strace", "-D", "-f", "--seccomp-bpf", "--trace=fsync,fdatasync", f"--output={trace}"
        )
        before = trace.read_text().count("sync(")
        result = self.load_gateway(WRITE, CONNECTIONS, seconds)
        syncs = trace.read_text().count("sync(") - before
        if not syncs:
            raise BenchmarkError("The gateway never synced its record.")
        return result, syncs

    def _settled_records(self) -> int:
        counts = [-1]

        def settled() -> bool:
            with closing(sqlite3.connect(f"file:{self.gateway.database}?mode=ro", uri=True)) as database:
                counts.append(database.execute("SELECT coalesce(max(seq), 0) FROM records").fetchone()[0])
            return counts[-1] == counts[-2]

        eventually(settled, interval=0.1)
        return counts[-1]
