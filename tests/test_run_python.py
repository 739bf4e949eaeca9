"""The built-in Python server. Every bomb here stops by itself, in case the sandbox does not stop it."""

import json
import os
import shutil
import signal
import socket
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import pytest

from support.gateway import Gateway
from support.machine import BINARY, eventually, is_running
from support.protocol import ERAS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gVisor runs only on Linux")

TOOL = "code__run_python"
CANARY = "canary-5f1c9e7a"
NOBODY = 65534
# gVisor's memory file grows by this much, which shows from outside that the code is running.
BALLAST_MIB = 64
SPIN = f"""
import os, time
if os.fork():
    print("spinning")
    ballast = b"x" * ({BALLAST_MIB} << 20)
end = time.time() + 60
while time.time() < end: pass
"""


class Host(Gateway):
    """A gateway with the built-in server, in a folder that an ordinary user can reach."""

    def __init__(self, folder, home, account):
        super().__init__(folder)
        self.home = home
        self.drops_root = account == "user" and os.geteuid() == 0
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.env = {
            "PATH": "/usr/bin:/bin:" + os.environ["PATH"],
            "XDG_CACHE_HOME": str(home / "cache"),
            "TMPDIR": str(self.scratch),
            "PASSWORD": CANARY,
        }
        self.code = {"builtin": "python", "trust": "trusted", "python": {"memory_mb": 128, "processes": 16}}
        self.config["servers"]["code"] = self.code
        self.add_rule(tools=["code.*"])

    def start(self):
        self.review()
        if not self.drops_root:
            return self.serve()
        self.env["XDG_CACHE_HOME"] = str(self.home / "user")
        for path in [self.folder, *self.folder.rglob("*")]:
            os.chown(path, NOBODY, NOBODY)
        become = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"
        return self.serve(["sh", "-c", f'shift; exec {become} "$0" "$@"', self.home / "countersign"])

    def call(self, code):
        return self.client().call(TOOL, {"code": dedent(code)})

    def output(self, code):
        reply = self.call(code)
        assert reply.ok, reply.text
        return reply.result["structuredContent"]["stdout"]

    def spin(self, client):
        """Begins an endless call. Returns it and all its processes on the host."""
        stream = client.begin_call(TOOL, {"code": SPIN})
        eventually(lambda: any(map(holds_ballast, self.call_processes())))
        return stream, self.call_processes()

    def servers(self):
        return children(self.pid)

    def call_processes(self):
        return [pid for server in self.servers() for pid in descendants(server)]

    def assert_gone(self, pids):
        eventually(lambda: not any(map(is_running, pids)))
        assert list(self.scratch.iterdir()) == []
        mounts = Path("/proc/mounts").read_text()
        assert str(self.folder) not in mounts
        assert str(self.home) not in mounts


def proc(pid, name):
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text()
    return ""


def children(pid):
    with suppress(OSError):
        tasks = os.listdir(f"/proc/{pid}/task")
        return [int(child) for task in tasks for child in proc(pid, f"task/{task}/children").split()]
    return []


def descendants(pid):
    return [each for child in children(pid) for each in [child, *descendants(child)]]


def status(pid, field):
    return dict(line.split(":", 1) for line in proc(pid, "status").splitlines()).get(field, "0").split()[0]


def holds_ballast(pid):
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if "runsc-memory" in os.readlink(link):
                return link.stat().st_blocks * 512 > BALLAST_MIB << 20
    return False


@contextmanager
def reachable_folder():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@contextmanager
def hosting(home, account):
    if account == "root" and os.geteuid() != 0:
        pytest.skip("needs root")
    with reachable_folder() as folder:
        host = Host(folder, home, account)
        try:
            yield host
        finally:
            host.stop()
            print(host.log)
        assert "panicked" not in host.log


@pytest.fixture(scope="module")
def home():
    """Holds the copies of Python, so that each is made once."""
    with reachable_folder() as folder:
        if os.geteuid() == 0:
            shutil.copy(BINARY, folder / "countersign")
            (folder / "user").mkdir()
            os.chown(folder / "user", NOBODY, NOBODY)
        yield folder


@pytest.fixture(scope="module", params=["root", "user"])
def account(request):
    return request.param


@pytest.fixture(scope="module")
def running(home, account):
    with hosting(home, account) as host:
        yield host.start()


@pytest.fixture
def host(home):
    """Not yet started, under the account of the tests."""
    with hosting(home, "own") as host:
        yield host


def test_ordinary_code_works_and_is_recorded(running):
    reply = running.call("""
        import hashlib, multiprocessing, sqlite3, ssl, subprocess, sys, zlib
        def square(n): return n * n
        if __name__ == "__main__":
            with multiprocessing.Pool(2) as pool:
                print("héllo", pool.map(square, [2, 3]))
            subprocess.run([sys.executable, "-c", "print('child')"])
            print(*sqlite3.connect("/tmp/db").execute("select 6 * 7").fetchone(), file=sys.stderr)
    """)
    assert reply.ok, reply.text
    written = {"stdout": "héllo [4, 9]\nchild\n", "stderr": "42\n", "exit_status": 0}
    assert reply.result["structuredContent"] == written
    assert reply.text == "stdout:\nhéllo [4, 9]\nchild\nstderr:\n42\nexit status: 0"
    assert any("multiprocessing.Pool(2)" in json.dumps(record) for record in running.records())


def test_failures_are_results(running):
    failed = running.call("print('before')\n1 / 0").result
    assert failed["isError"] is True
    assert (failed["structuredContent"]["stdout"], failed["structuredContent"]["exit_status"]) == (
        "before\n",
        1,
    )
    assert (
        'last):\n  File "/tmp/main.py", line 2, in <module>\n    1 / 0'
        in failed["structuredContent"]["stderr"]
    )
    # runsc exits with 128 when it fails itself.
    assert running.call("raise SystemExit(128)").result["structuredContent"]["exit_status"] == 128


def test_long_code_runs_and_long_output_is_cut(running):
    padding = "#" * 500_000
    output = running.output(f"{padding}\nimport os; os.write(1, b'\\xff'); print('x' * 1_000_000)")
    assert output == "\ufffd" + "x" * 65535 + "\n[cut after 65536 bytes; 934466 more were written]\n"


def test_latency(running, account):
    client, seconds = running.client(), []
    for _ in range(11):
        began = time.monotonic()
        assert client.call(TOOL, {"code": "print(1)"}).ok
        seconds.append(time.monotonic() - began)
    median = statistics.median(seconds)
    print(f"as {account}: median {median * 1000:.0f} ms, fastest {min(seconds) * 1000:.0f} ms")
    assert median < 5


def test_prying_code_finds_no_canary(running):
    secret = running.folder / "secret"
    secret.write_text(CANARY)
    with (
        socket.socket() as tcp,
        socket.socket(socket.AF_UNIX) as unix,
        socket.socket(socket.AF_UNIX) as abstract,
    ):
        listeners = {
            tcp: ("127.0.0.1", 0),
            unix: str(running.folder / "socket"),
            abstract: f"\0{running.folder}",
        }
        for listener, address in listeners.items():
            listener.bind(address)
            listener.listen()
            listener.setblocking(False)
        os.chmod(listeners[unix], 0o777)
        addresses = [(int(listener.family), listener.getsockname()) for listener in listeners]
        code = f"""
            import glob, json, os, socket
            def read(path):
                try: return open(path, errors="replace").read()
                except OSError: return ""
            def reaches(family, address):
                return socket.socket(family).connect_ex(address) == 0
            files = [{str(secret)!r}, "/proc/1/root" + {str(secret)!r}, "/etc/passwd", "/etc/hostname"]
            about = glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline") + ["/proc/mounts"]
            print(json.dumps(dict(
                files="".join(map(read, files)), proc="".join(map(read, about)), env=dict(os.environ),
                reached=[reaches(*each) for each in {addresses!r}], uid=os.getuid(),
                top=sorted(os.listdir("/")),
                pids=glob.glob("/proc/[0-9]*"), status=read("/proc/self/status"),
                devices=[name for _, name in socket.if_nameindex()],
            )))
        """
        found = json.loads(running.output(code))
        for listener, (family, address) in zip(listeners, addresses, strict=True):
            with pytest.raises(BlockingIOError):
                listener.accept()
            with socket.socket(family) as outsider:
                outsider.connect(address)
    assert (found["files"], found["env"], found["reached"]) == ("", {}, [False] * 3)
    assert (found["uid"], found["pids"], found["devices"]) == (NOBODY, ["/proc/1"], ["lo"])
    assert found["top"] == ["dev", "lib", "lib64", "proc", "sys", "tmp", "usr"]
    assert "CapEff:\t0000000000000000" in found["status"]
    assert "python3" in found["proc"]
    assert not any(text in found["proc"] for text in [CANARY, str(running.folder), str(running.home)])


def test_nothing_survives_a_call(running):
    code = """
        import glob, os, time
        print(sorted(glob.glob("/tmp/*") + glob.glob("/dev/shm/*")), glob.glob("/proc/[0-9]*"))
        for folder in ["/tmp", "/dev/shm", "/", "/usr/lib", "/dev"]:
            try: open(folder + "/left", "x"); print(folder)
            except OSError: pass
        if not os.fork():
            os.setsid()
            time.sleep(60)
    """
    for _ in range(2):
        assert running.output(code) == "['/tmp/main.py'] ['/proc/1']\n/tmp\n/dev/shm\n"
        assert running.call_processes() == []
        running.assert_gone([])


def test_fork_bomb_and_full_disk_stop_at_their_quotas(running):
    code = """
        import os, time
        try:
            with open("/tmp/big", "wb") as file:
                for _ in range(100): file.write(bytes(1 << 20))
        except OSError as error: print(error.strerror)
        os.remove("/tmp/big")
        try:
            for forks in range(100):
                if not os.fork(): time.sleep(20); os._exit(0)
        except BlockingIOError: print(forks)
    """
    assert running.output(code) == "No space left on device\n15\n"
    assert running.call_processes() == []


@pytest.mark.parametrize(
    "bomb",
    [
        "kept = [b'x' * (1 << 20) for _ in range(600)]",
        "for _ in range(3): os.fork()\nkept = b'x' * (64 << 20); time.sleep(10)",
        "file = os.memfd_create('x')\nfor _ in range(600): os.write(file, bytes(1 << 20))",
        "for _ in range(2): os.fork()\nfor _ in range(100):\n"
        " _, pipe = os.pipe()\n"
        " fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20); os.write(pipe, b'x' * (1 << 20))\n"
        "time.sleep(10)",
    ],
    ids=["heap", "processes", "file", "pipes"],
)
def test_memory_bomb_harms_only_its_call(running, bomb):
    reply = running.call(f"import fcntl, os, time\nprint('lit')\n{bomb}")
    assert reply.result["isError"] is True
    assert reply.result["structuredContent"] == {"stdout": "lit\n", "stderr": "", "stopped": "memory"}
    assert "128 MiB" in reply.text
    assert running.output("print(len(b'x' * (64 << 20)))") == f"{64 << 20}\n"


@pytest.mark.parametrize("era", ERAS)
def test_endless_loop_keeps_to_one_core_until_it_is_cancelled(running, era):
    assert running.output("print('warm')") == "warm\n"
    client = running.client(era)
    stream, pids = running.spin(client)
    confined = [pid for pid in pids if "builtin-python" not in proc(pid, "cmdline")]
    assert len(confined) >= 3
    [core] = {status(pid, "Cpus_allowed_list") for pid in confined if is_running(pid)}
    assert core.isdigit()
    assert not any("spinning" in proc(pid, "cmdline") for pid in pids)
    assert running.output("print('beside it')") == "beside it\n"
    client.cancel(stream)
    running.assert_gone(pids)


@pytest.mark.parametrize("victim", ["gateway", "server"])
def test_nothing_outlives_kill_9(home, account, victim):
    with hosting(home, account) as host:
        assert host.start().call("").ok
        _, pids = host.spin(host.client())
        servers = host.servers()
        for pid in [host.pid] if victim == "gateway" else servers:
            os.kill(pid, signal.SIGKILL)
        host.assert_gone(pids + servers)


def test_deadline_returns_the_output_so_far_and_calls_are_bounded(host):
    host.code |= {"timeout": "5s", "max_calls": 1}
    assert host.start().call("").ok
    stream, pids = host.spin(host.client())
    assert host.client(sub="bob").call(TOOL, {"code": ""}).decision["reason"] == "busy"
    assert stream.finish().result["structuredContent"] == {
        "stdout": "spinning\n",
        "stderr": "",
        "stopped": "deadline",
    }
    host.assert_gone(pids)
    assert host.output("print('next')") == "next\n"


def test_it_is_pinned_and_ruled_like_any_other(host):
    host.add_rule("deny", tools=["code.run_python"], when='args.code.contains("forbidden")')
    host.add_rule("deny", tools=["code.run_python"], when="tool.outbound")
    host.start()
    assert "builtin:python" in host.lock_file.read_text()
    assert list(host.client().tools()) == [TOOL]
    host.assert_refused(host.call("print('forbidden')"), "denied_by_rule")
    host.assert_refused(host.client().call(TOOL, {"code": 1}), "invalid_arguments")
    assert host.output("print('allowed')") == "allowed\n"


def test_operator_supplies_a_root(host):
    host.review()
    [built] = (host.home / "cache/countersign/python").glob("*/usr")
    shutil.copytree(built.parent, host.folder / "image", symlinks=True, copy_function=os.link)
    (host.folder / "image/table.csv").write_text("a,b")
    host.code["python"]["root"] = "image"
    host.run("review", "--check", status=1)
    assert host.start().output("print(open('/table.csv').read())") == "a,b\n"


@pytest.mark.parametrize(
    ("trouble", "advice"),
    [
        ("no runsc", "apt install runsc"),
        ("no python", "apt install python3"),
        ("broken runsc", "user namespaces"),
        ("empty root", "usr/bin/python3"),
        ("whole machine", "name a folder made for it"),
    ],
)
def test_server_does_not_start_without_a_sandbox(host, trouble, advice):
    programs = host.folder / "bin"
    programs.mkdir()
    if trouble != "no python":
        for name in ["python3", "ldd"]:
            (programs / name).symlink_to(shutil.which(name, path=host.env["PATH"]))
    if trouble == "broken runsc":
        (programs / "runsc").write_text("#!/bin/sh\necho not permitted | /usr/bin/tee errors >&2; exit 128")
        (programs / "runsc").chmod(0o755)
    if root := {"empty root": "bin", "whole machine": "/"}.get(trouble):
        host.code["python"]["root"] = root
    host.env["PATH"] = str(programs)
    assert advice in host.run("review", "--accept-all", status=1).output
    host.assert_gone([])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"builtin": "ruby"}, "python"),
        ({"command": "python3"}, "exactly one of"),
        ({"env": {"A": "b"}}, "works only with `command`"),
        ({"python": {"memory_mb": 1}}, "memory_mb"),
        ({"python": {"deadline": "1s"}}, "unknown key"),
    ],
)
def test_bad_settings_are_refused(host, settings, message):
    host.code |= settings
    assert message in host.run("check", status=2).output
