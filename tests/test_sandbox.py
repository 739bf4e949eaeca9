"""What a confined server can and cannot get at, as root and as an ordinary user."""

import os
import socket
import subprocess
import sys
import uuid

import pytest

from support.machine import eventually, replace_text
from support.prying import ACCOUNTS

pytestmark = pytest.mark.parametrize("account", ACCOUNTS)

# Runs a command as on a kernel without Landlock: its first system call answers ENOSYS.
WITHOUT_LANDLOCK = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


def processes_with(marker):
    listed = subprocess.run(["ps", "-eo", "args="], capture_output=True, text=True, check=True).stdout
    return [line for line in listed.splitlines() if marker in line]


def test_it_has_only_the_granted_files(pry):
    note, secret = pry.file("docs/note", "granted"), pry.file("home/.ssh/key")
    (note.parent / "link").symlink_to(secret)
    out, hooks = pry.folder("out"), pry.folder("out/.git/hooks")
    pry.start(read=[note.parent, hooks], write=[out])
    assert pry.value(f"open('{note}').read()") == "granted"
    for path in [
        secret,
        note.parent / "link",
        pry.gateway.config_file,
        "/etc/shadow",
        f"/proc/1/root{secret}",
    ]:
        assert pry.error(f"open('{path}').read()").startswith(("FileNotFound", "Permission"))
    for path in [note, hooks / "pre-commit", "/usr/bin/new", "/etc/passwd", "/new"]:
        assert "Read-only" in pry.error(f"open('{path}', 'w')")
    assert "busy" in pry.error(f"os.rename('{out}/.git', '{out}/old')")
    pry.value(f"[Path(p).write_text('x') for p in ['{out}/made', '{pry.top}/home/own', '{pry.top}/own']]")
    assert (out / "made").read_text() == "x"
    assert not (pry.top / "home/own").exists()
    assert not (pry.top / "own").exists()
    pry.value(f"os.chmod('{out}/made', 0o755)")
    assert "not permitted" in pry.error(f"os.chmod('{out}/made', 0o4755)")


def test_it_has_no_privilege_and_no_view_of_the_gateway(pry):
    pry.gateway.env["CLOUD_PASSWORD"] = "canary"
    pry.server["env"] = {"GIVEN": "granted"}
    pry.start()
    seen = pry.value("""
        def read(path):
            try:
                return open(path, errors="replace").read()
            except OSError:
                return ""
        "".join(map(read, glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline")))
    """)
    assert "GIVEN=granted" in seen
    assert "canary" not in seen
    assert "--config" not in seen
    assert len(pry.value("glob.glob('/proc/[0-9]*')")) == 2
    status = pry.value("dict(line.split(':\\t') for line in open('/proc/self/status'))")
    assert {int(value, 16) for name, value in status.items() if name.startswith("Cap")} == {0}
    assert (int(status["NoNewPrivs"]), int(status["Seccomp"])) == (1, 2)
    assert pry.value("sorted(os.listdir('/proc/self/fd'))") == ["0", "1", "2", "3"]
    assert pry.value("os.getsid(0) == os.getpid()")
    assert pry.value("os.listdir('/proc/sys'), open('/proc/cmdline').read()") == [[], ""]
    assert "Permission" in pry.error("os.readlink('/proc/1/fd/0')")
    assert pry.value("ctypes.CDLL(None).unshare(0x10000000)") == -1
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]:
        assert pry.value(f"os.readlink('/proc/self/ns/{kind}')") != os.readlink(f"/proc/self/ns/{kind}")


@pytest.mark.parametrize(
    "wrapper", [(), (sys.executable, "-c", WITHOUT_LANDLOCK)], ids=["landlock", "without"]
)
@pytest.mark.parametrize("confined", [True, False])
def test_it_reaches_no_socket_of_the_host(pry, wrapper, confined):
    folder, abstract = pry.folder("granted"), f"\0countersign-{uuid.uuid4()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(str(folder / "stream"), family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind(str(folder / "datagrams"))
        pry.server["sandbox"] = {"write": [folder]} if confined else "off"
        pry.start(wrapper)
        for attempt in [
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect('{folder}/stream')",
            f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{folder}/datagrams')",
        ]:
            (pry.error if confined else pry.value)(attempt)
        assert pry.value("socket.socketpair()[0].fileno()") > 2


def test_the_gateways_files_stay_hidden_in_a_granted_project(pry):
    gateway, project = pry.gateway, pry.gateway.folder
    pry.file("project/README", "granted"), pry.file("project/src/main.py")
    pry.file("project/countersign.yaml~")
    token = pry.file("project/deploy/keys/token", "canary-canary")
    pry.server["env"] = {"TOKEN": "${file:deploy/keys/token}"}
    gateway.config["audit"] = {"checkpoints": "checkpoints.jsonl"}
    pry.start(write=["."])
    pry.value("Path('README').write_text('edited'), Path('src/new').touch(), Path('deploy/new').touch()")
    assert (project / "README").read_text() == "edited"
    assert (project / "src/new").exists()
    pry.value("marker = 1\nmarker")

    def assert_hidden():
        for name in ["countersign.yaml", "countersign.lock", "jwks.json", "checkpoints.jsonl", token]:
            assert "FileNotFound" in pry.error(f"open('{name}').read()")
            pry.error(f"open('{name}', 'w')")
            pry.error(f"os.rename('src/new', '{name}')")
        pry.error("open('countersign.yaml~')")
        assert pry.value("glob.glob('state/*')") == []
        for folder in ["deploy", "deploy/keys", "state", project]:
            pry.error(f"os.rename('{folder}', '{folder}-moved')")

    assert_hidden()
    with gateway.reloading():
        for file in [gateway.config_file, gateway.lock_file]:
            replace_text(file, file.read_text() + "\n")
    assert_hidden()
    assert pry.value("marker") == 1
    assert "move the gateway's files to a folder of their own" in gateway.log


def test_a_copy_of_the_store_stays_hidden(pry):
    copy, note = pry.file("data/state.bak/key"), pry.file("data/note", "granted")
    pry.gateway.config["store"] = note.with_name("state")
    assert pry.start(read=[note.parent]).value(f"open('{note}').read()") == "granted"
    assert "FileNotFound" in pry.error(f"open('{copy}')")


def test_a_fork_bomb_harms_only_itself(pry):
    pry.start(processes=32)
    bomb = """
        children = []
        try:
            while len(children) < 100:
                children.append(subprocess.Popen(["sleep", "20"]))
        except OSError:
            pass
        len(children)
    """
    reply = pry.call(bomb)
    # Before Linux 6.14 root's processes are counted, not refused.
    assert 20 < int(reply.text) < 32 if reply.ok else "sandbox.processes" in pry.gateway.log
    assert pry.value("subprocess.run('true').returncode", sub="another") == 0


def test_a_memory_bomb_harms_only_itself(pry):
    pry.start(memory="96MiB", cpu=1)
    assert pry.value("len(b'x' * (32 << 20)), len(os.sched_getaffinity(0))") == [32 << 20, 1]
    pry.error("os.sched_setaffinity(0, range(64))")
    pry.error("mmap.mmap(-1, 1 << 20)")
    pry.error("os.memfd_create('uncounted')")
    hog = "[sys.executable, '-c', 'import time; kept = b\"x\" * (40 << 20); time.sleep(5)']"
    for number, bomb in enumerate(
        [
            "kept = b'x' * (200 << 20)",
            f"[subprocess.Popen({hog}) for _ in range(4)]",
            "Path('/tmp/big').write_bytes(kept := b'x' * (60 << 20))",
        ]
    ):
        reply = pry.call(f"{bomb}\ntime.sleep(5)", sub=f"bomber-{number}")
        assert reply.decision["outcome"] == "failed", reply
    eventually(lambda: pry.gateway.log.count("raise `sandbox.memory`") >= 3)
    assert pry.value("1") == 1


@pytest.mark.parametrize("ending", ["server exits", "gateway stops", "gateway is killed"])
def test_no_descendant_is_left(pry, ending):
    marker = f"30.{uuid.uuid4().int % 10**9}"
    pry.start().value(f"os.system('(trap \"\" TERM; setsid sleep {marker} &) >/dev/null 2>&1')")
    eventually(lambda: processes_with(marker))
    {
        "server exits": lambda: pry.call("os._exit(0)"),
        "gateway stops": pry.gateway.stop,
        "gateway is killed": pry.gateway.kill,
    }[ending]()
    eventually(lambda: not processes_with(marker), timeout=5)
