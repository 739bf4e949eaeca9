"""One round of load from wrk, and what it cost the proxy."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import ARGUMENTS, SERIAL, Workload
from support.client import Client


class BenchmarkError(Exception):
    """The figures would not mean what they claim."""


@dataclass(frozen=True)
class Target:
    """A proxy, and how a workload's request is addressed to it."""

    pid: int
    url: str
    token: str
    tool: str | None


@dataclass(frozen=True)
class Round:
    requests: int
    per_second: float
    cpu_us: float
    p50_us: int
    p99_us: int


def run_round(target: Target, workload: Workload, connections: int, seconds: int) -> Round:
    client = Client(target.url, target.token)
    method = "tools/call" if target.tool else "tools/list"
    params = (
        {"name": target.tool, "arguments": ARGUMENTS} if target.tool else {"_meta": {"progressToken": SERIAL}}
    )
    before, after = client.encode(method, params).decode().split(SERIAL)
    command = [
        "wrk",
        "--threads=1",
        f"--connections={connections}",
        f"--duration={seconds}s",
        "--timeout=10s",
    ]
    command += [f"--header={name}: {value}" for name, value in client.headers(method, target.tool).items()]
    command += [
        f"--script={Path(__file__).with_suffix('.lua')}",
        target.url,
        "--",
        before,
        after,
        workload.proof,
    ]

    started = cpu_seconds(target.pid)
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    spent = cpu_seconds(target.pid) - started

    summary = json.loads(output.splitlines()[-1])
    requests = summary["requests"]
    if summary["failed"] or not requests:
        sample = client.post(f"{before}0{after}".encode(), client.headers(method, target.tool))
        raise BenchmarkError(
            f"{summary['failed']} of {requests} requests to {target.url} failed. One more: {sample}"
        )
    per_second = requests / summary["duration_us"] * 1e6
    return Round(requests, per_second, spent / requests * 1e6, summary["p50_us"], summary["p99_us"])


def cpu_seconds(pid: int) -> float:
    """User and system time of all the process's threads, without its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_memory_mib(pid: int) -> float:
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024
