"""Paths, ports, processes and waiting."""

import os
import random
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SUPPORT = ROOT / "tests/support"
NODE = ROOT / ".tools/node/bin/node"
NODE_MODULES = ROOT / "tests/node_modules"
VENV = ROOT / ".tools/venv"
BINARY = Path(os.environ.get("COUNTERSIGN_BIN", ROOT / "target/debug/countersign")).resolve()


def eventually(condition, timeout=15, interval=0.02):
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still false after {timeout} s: {condition}")
        time.sleep(interval)
    return value


def free_port():
    """A port below the ephemeral range, so that no outgoing connection takes it meanwhile."""
    while True:
        port = random.randrange(10_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def end(process):
    """Asks a process to stop, kills it if it will not, and returns its exit status."""
    process.terminate()
    try:
        return process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


@contextmanager
def listening(command, port, **options):
    """Runs a server for the length of the block."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
    try:
        eventually(lambda: process.poll() is not None or is_listening(port), timeout=60)
        assert process.poll() is None, f"{command} exited with {process.returncode}"
        yield process
    finally:
        end(process)


def replace_text(path, text):
    """Writes a file so that whoever watches it never sees half of it."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)
