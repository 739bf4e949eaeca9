"""Runs the rounds and prints the report."""

import argparse
import os
import platform
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.confinement import added_to_a_start
from bench.load import BenchmarkError, peak_memory_mib
from bench.stage import CONNECTIONS, Stage
from bench.workloads import WORKLOADS, Workload
from support.machine import ROOT

COLUMNS = [
    "Workload",
    "nginx CPU, µs",
    "Countersign CPU, µs",
    "Ratio",
    "Target",
    "nginx req/s",
    "Countersign req/s",
    "nginx p50 / p99, µs",
    "Countersign p50 / p99, µs",
]


def main() -> None:
    choices = [*WORKLOADS, "write", "confinement"]
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures the gateway against nginx.")
    parser.add_argument("--only", nargs="+", choices=choices, default=choices, help="workloads to run")
    parser.add_argument("--rounds", type=positive, default=3, help="rounds for each proxy (default: 3)")
    parser.add_argument("--seconds", type=positive, default=5, help="length of a round (default: 5)")
    options = parser.parse_args()

    print(f"{describe_machine()}\n")
    print(
        f"CPU time per request and requests a second: medians of {options.rounds} alternating rounds of "
        f"{options.seconds} s at {CONNECTIONS} connections. Latency: one round at one connection.\n"
    )
    with ExitStack() as cleanup:
        # Not the system's temporary folder: that is often in memory, where a sync is free.
        folder = cleanup.enter_context(TemporaryDirectory(prefix="bench-", dir=ROOT / "target"))
        report(Stage(Path(folder), cleanup), options.only, options.rounds, options.seconds)


def report(stage: Stage, only: list[str], rounds: int, seconds: int) -> None:
    stage.gateway.review()
    ready = median(stage.restart_gateway() for _ in range(5))
    stage.check_filtering()

    print_row(COLUMNS)
    print_row(["---"] + ["---:"] * (len(COLUMNS) - 1))
    for name, workload in WORKLOADS.items():
        if name in only:
            print_row(compare(stage, workload, rounds, seconds))

    memory, nginx_memory = peak_memory_mib(stage.gateway.pid), peak_memory_mib(stage.nginx_pid)
    print(f"\n- Peak resident memory: {memory:.0f} MiB (target: 40; nginx: {nginx_memory:.0f}).")
    print(f"- Ready {ready * 1000:.0f} ms after starting, with over 1,000 tools pinned (target: 100).")
    if "write" in only:
        writes, syncs = stage.load_writes(seconds)
        print(
            f"- `write` calls: {writes.requests / syncs:.1f} per disk sync (target: at least 12), "
            f"{writes.per_second:,.0f} a second, counted under strace."
        )
    if "confinement" in only:
        print(f"- Confinement adds {added_to_a_start() * 1000:.0f} ms to a server's start (target: 50).")


def compare(stage: Stage, workload: Workload, rounds: int, seconds: int) -> list[str]:
    proxies = [stage.load_nginx, stage.load_gateway]
    for load in proxies:
        load(workload, CONNECTIONS, 1)  # Warms up connections and caches.
    alternating = [[load(workload, CONNECTIONS, seconds) for load in proxies] for _ in range(rounds)]
    by_proxy = list(zip(*alternating, strict=True))
    alone = [load(workload, 1, seconds) for load in proxies]
    nginx_cpu, gateway_cpu = (median(each.cpu_us for each in results) for results in by_proxy)
    return [
        workload.title,
        f"{nginx_cpu:.1f}",
        f"{gateway_cpu:.1f}",
        f"**{gateway_cpu / nginx_cpu:.2f}**",
        f"≤ {workload.target}" if workload.target else "",
        *(f"{median(each.per_second for each in results):,.0f}" for results in by_proxy),
        *(f"{each.p50_us:,} / {each.p99_us:,}" for each in alone),
    ]


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = models[0] if models else platform.machine()
    nginx = subprocess.run(["nginx", "-v"], capture_output=True, text=True, check=True).stderr.split()[2]
    return f"{processor}, {os.cpu_count()} cores, Linux {platform.release()}, {nginx}."


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
