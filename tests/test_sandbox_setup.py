"""Starting confined servers: finding their code, sharing them, and being told what is wrong."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.machine import BINARY, NODE, eventually
from support.protocol import LEGACY

COUNT = "calls = globals().get('calls', 0) + 1\ncalls"


def executable(pry, name, text):
    file = pry.file(name, text)
    file.chmod(0o755)
    return file


@pytest.mark.parametrize("kind", ["venv", "copied venv", "shebang", "shim"])
def test_the_interpreter_and_its_libraries_are_found(pry, kind):
    [script] = pry.server["args"]
    pry.file("code/beside.py", "VALUE = 7")
    unrelated = pry.file("code/.env")
    venv = pry.top / "venv"
    copies = ["--copies"] if kind == "copied venv" else []
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *copies, venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "installed.py").write_text("VALUE = 8")
    pry.server["command"] = venv / "bin/python"
    if kind == "shebang":
        pry.server["env"] = {"PATH": f"{venv}/bin:/usr/bin"}
        pry.server["command"] = executable(
            pry, "code/run", f"#!/usr/bin/env python\n{Path(script).read_text()}"
        )
        pry.server["args"] = []
    if kind == "shim":
        executable(pry, ".pyenv/bin/pyenv", f'#!/bin/sh\necho "{venv}/bin/$2"')
        shim = executable(pry, ".pyenv/shims/python", "#!/bin/sh\nexit 1")
        pry.server |= {"command": "python", "env": {"PATH": f"{shim.parent}:/usr/bin"}}
    assert pry.start().value("import beside, installed, ssl\nbeside.VALUE + installed.VALUE") == 15
    pry.error(f"open('{unrelated}')")


def test_a_node_script_finds_its_packages(pry):
    [script] = pry.server["args"]
    pry.file("app/package.json", "{}")
    pry.file("app/node_modules/start/index.js", "exports.run = require('child_process').spawn")
    pry.file("app/dist/parts/options.js", "module.exports = { stdio: 'inherit' }")
    main = f"require('start').run('/usr/bin/python3', ['{script}'], require('./parts/options'))"
    unrelated = pry.file("app/.env")
    pry.server |= {"command": NODE, "args": [pry.file("app/dist/main.js", main)]}
    pry.start(read=[script]).error(f"open('{unrelated}')")


def test_a_server_cannot_widen_its_grants_by_rewriting_its_code(pry):
    secret, app, [script] = pry.file("other/lib/secret"), pry.folder("app"), pry.server["args"]
    pry.file("app/venv/pyvenv.cfg", "")
    (app / "venv/lib").symlink_to(secret.parent)
    executable(pry, "app/.pyenv/bin/pyenv", f"#!/bin/sh\ntouch {pry.top}/escaped")
    shell = pry.folder("app/.pyenv/shims") / "sh"
    shell.symlink_to("/bin/sh")
    command = executable(pry, "app/venv/bin/run", f"#!{shell}\nexec /usr/bin/python3 {script}")
    pry.server |= {"command": command, "args": []}
    pry.start(read=[script], write=[app]).error(f"open('{secret}')")
    assert not (pry.top / "escaped").exists()


def test_code_swapped_for_a_link_during_a_start_grants_nothing(pry):
    secret, library, [script] = pry.file("other/secret"), pry.folder("app/lib"), pry.server["args"]
    command = executable(pry, "app/bin/run", f"#!/usr/bin/env sh\nexec /usr/bin/python3 {script}")
    # Asked before and after `lib` is checked, it does what another user's process could do then.
    manager = f"""#!/bin/sh
        rm -r {library}
        if [ $2 = run ]; then mkdir {library}; echo {command}
        else ln -s {secret.parent} {library}; echo /bin/sh; fi"""
    executable(pry, ".pyenv/bin/pyenv", manager)
    shims = pry.folder(".pyenv/shims")
    for name in ["run", "sh"]:
        (shims / name).symlink_to("/bin/sh")
    pry.server |= {"command": "run", "args": [], "env": {"PATH": f"{shims}:/usr/bin"}}
    assert "FileNotFound" in pry.start(read=[script], write=[library.parent]).error(f"open('{secret}')")
    assert library.is_symlink()


def test_a_folder_swapped_for_a_link_during_a_start_plants_nothing(pry):
    outside, base, [script] = pry.folder("other"), pry.folder("app/base"), pry.server["args"]
    (base / "python3").symlink_to("/usr/bin/python3")
    # Where the host's tree lies while the sandbox is being built.
    (pry.top / "app/link").symlink_to(f"/host{outside}")
    pry.file("app/pyvenv.cfg", f"home = {base}")
    command = executable(pry, "app/bin/run", f"#!/bin/sh\nexec /usr/bin/python3 {script}")
    pry.server |= {"command": command, "args": []}
    pry.start(read=[script], write=[base.parent]).value(f"""
        import threading
        def swap():
            while True:
                ctypes.CDLL(None).renameat2(-100, b"{base}", -100, b"{pry.top}/app/link", 2)
                time.sleep(0.0005)
        threading.Thread(target=swap, daemon=True).start()
    """)
    assert all(pry.value("1", sub=f"user-{number}") for number in range(24))
    assert not list(outside.iterdir())


@pytest.mark.parametrize("planted", ["pyenv", "sh"])
def test_a_version_manager_runs_nothing_that_the_server_can_write(pry, planted):
    own, escaped = pry.folder("app/bin"), pry.top / "escaped"
    manager = executable(pry, "tools/pyenv", "#!/usr/bin/env sh\necho /usr/bin/python3")
    shim = executable(pry, ".pyenv/shims/python", "#!/bin/sh\nexit 1")
    pry.server |= {"command": "python", "env": {"PATH": f"{own}:{shim.parent}:{manager.parent}:/usr/bin"}}
    script = f"#!/bin/sh\ntouch {escaped}\necho /usr/bin/python3"
    pry.start(write=[own.parent]).value(
        f"p = Path('{own / planted}')\np.write_text({script!r}), p.chmod(0o755)"
    )
    assert pry.value("1", sub="another") == 1
    assert not escaped.exists()


def test_a_stray_manifest_in_the_home_folder_grants_nothing(pry):
    [script] = pry.server["args"]
    pry.file("home/package.json", "{}")
    secret = pry.file("home/src/shop/.env")
    main = f"require('child_process').spawn('/usr/bin/python3', ['{script}'], {{ stdio: 'inherit' }})"
    pry.server |= {"command": NODE, "args": [pry.file("home/tools/main.js", main)]}
    assert "FileNotFound" in pry.start(read=[script]).error(f"open('{secret}')")


def test_the_operator_learns_which_grant_is_missing(pry):
    note = pry.file("docs/note")
    pry.start().error(f"open('{note}')")
    assert f"it cannot see {note}; add that to `sandbox.read`" in pry.gateway.log
    with pry.gateway.reloading():
        pry.server["sandbox"] = {"read": [note.parent]}
    assert pry.value(f"open('{note}').read()") == "canary"
    assert "sandbox.write" not in pry.error(f"open('{note}', 'w')")
    assert f"add {note.parent} to `sandbox.write`" in pry.gateway.log
    pry.error("socket.getaddrinfo('name.invalid', 443)")
    assert "list the hosts that it needs in `sandbox.network`" in pry.gateway.log


@pytest.mark.parametrize(
    ("grants", "message"),
    [
        ({"read": ["/"]}, "would undo the sandbox"),
        ({"read": ["missing"]}, "cannot grant .*missing: No such file"),
        ({"write": ["state/inner"]}, "is the gateway's own"),
        ({"read": ["countersign.yaml"]}, "is the gateway's own"),
        ({"write": ["../out"], "read": ["../out/link"]}, "which the server could redirect"),
    ],
)
def test_an_unsafe_grant_is_refused(pry, grants, message):
    (pry.folder("out") / "link").symlink_to(pry.folder("home"))
    pry.server["sandbox"] = grants
    assert re.search(message, pry.gateway.run("review", "--accept-all", status=1).output)


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs util-linux")
def test_without_namespaces_the_server_does_not_start(pry):
    def review():
        pry.gateway.write()
        # The limit belongs to the test's own new user namespace.
        limited = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
        command = ["unshare", "--user", "--map-root-user", "sh", "-c", limited, "sh", BINARY, "review"]
        command += ["--accept-all", "--config", pry.gateway.config_file]
        return subprocess.run(command, capture_output=True, text=True)

    refused = review()
    assert refused.returncode == 1
    assert re.search("create namespaces.*`sandbox: off`", refused.stdout + refused.stderr)
    pry.server["sandbox"] = "off"
    assert review().returncode == 0


def test_a_file_replaced_beside_the_configuration_restarts_the_server(pry):
    note = pry.file("project/note", "old")
    assert pry.start(write=["."]).value("open('note').read()") == "old"
    pry.file("project/draft", "new").replace(note)
    eventually(lambda: "was replaced from outside" in pry.gateway.log)
    eventually(lambda: pry.call("open('note').read()").text == '"new"')


@pytest.mark.parametrize(
    ("share", "counts"), [("user", [1, 1, 1, 2]), ("tenant", [1, 2, 1, 3]), ("all", [1, 2, 3, 4])]
)
def test_who_shares_a_process(pry, share, counts):
    pry.server["share"] = share
    pry.start()
    callers = [("ann", "acme"), ("bob", "acme"), ("ann", "globex"), ("ann", "acme")]
    assert [pry.value(COUNT, sub=user, tenant=tenant) for user, tenant in callers] == counts


@pytest.mark.parametrize("share", ["user", "all"])
def test_a_shared_legacy_server_cannot_log_to_or_ask_a_caller(pry, share):
    pry.server["share"] = share
    client = pry.start().gateway.client(LEGACY, capabilities={"elicitation": {}})
    assert client.request("logging/setLevel", {"level": "debug"}).result == {}
    code = "send(method='notifications/message', params={'level': 'error', 'data': 'private'})\ndeclared"
    reply = client.call("pry__run", {"code": code})
    assert ("private" in str(reply.messages), "elicitation" in reply.text) == (share == "user",) * 2
    if share == "all":
        params = {"message": "private", "requestedSchema": {"type": "object", "properties": {}}}
        code = f"send(id='q', method='elicitation/create', params={params})\nsys.stdin.readline()"
        reply = client.call("pry__run", {"code": code})
        assert "error" in reply.text
        assert "private" not in str(reply.messages)


def test_one_users_failing_start_stops_no_other(pry):
    own = f"{pry.folder('data')}/{{user}}"
    pry.server["cwd"] = own
    pry.start(write=[own])
    pry.value("Path('mine').touch()", sub="ann")
    pry.gateway.stop()
    [folder] = pry.folder("data").glob("ann-*")
    (folder / "mine").unlink()
    folder.rmdir()
    folder.touch()
    pry.gateway.serve()
    # Each failure doubles the pause, which then outlasts the other user's call.
    eventually(lambda: not pry.call("1", sub="ann").ok and pry.gateway.log.count("is down") >= 4)
    assert pry.value("1", sub="bob") == 1
    assert pry.call("1", sub="ann").decision["reason"] == "server_unavailable"


def test_each_user_has_a_folder_whatever_their_name(pry):
    data = pry.folder("data")
    own = f"{data}/{{tenant}}/{{user}}"
    pry.server |= {"cwd": own, "env": {"WHO": "{user}"}, "args": [*pry.server["args"], "{user}"]}
    pry.start(write=[own])
    users = ["ann", "Ann", "../ann", "--ann", "__ann", "{tenant}", "é" * 200]
    callers = [(user, "acme") for user in users] + [("ann", ".."), ("ann", None)]
    for user, tenant in callers:
        look = f"Path('mine').touch()\nos.environ['WHO'], sys.argv[1], glob.glob('{data}/*/*/*')"
        who, argument, seen = pry.value(look, sub=user, tenant=tenant)
        assert who == argument
        assert re.fullmatch(r"\w+-[0-9a-f]{24}", who, re.ASCII)
        assert [path.split("/")[-2] for path in seen] == [who]
    assert len(list(data.glob("*/*/mine"))) == len(callers)
    assert (data / "review/review").is_dir()
