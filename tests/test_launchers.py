"""`npx` and `uvx` lines, and the pin of what a command resolves to."""

import base64
import json
import os
import resource
import shutil

import pytest

from support.machine import NODE, SUPPORT, VENV, eventually
from support.real_servers import git_server
from support.registry import Proxy, Registry

SERVER = (SUPPORT / "packaged_server.mjs").read_text()
PYTHON_SERVER = """
import json, sys

def main():
    for request in map(json.loads, sys.stdin):
        greeting = {"result": {"protocolVersion": "2025-11-25", "capabilities": {}}}
        unknown = {"error": {"code": -32601, "message": "Unknown method"}}
        answer = greeting if request["method"] == "initialize" else unknown
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
"""
SECRET = "server-canary-0123456789"


@pytest.fixture
def gateway(bare_gateway):
    bare_gateway.env["PATH"] = os.pathsep.join([str(NODE.parent), os.environ["PATH"], str(VENV / "bin")])
    return bare_gateway


@pytest.fixture
def registry(gateway):
    """The operator's registry, which has `tool` and its dependency `part`."""
    registry = Registry()
    publish(registry, "1.0.0")
    use_registry(gateway, registry.url)
    gateway.env["REGISTRY_TOKEN"] = registry.token
    yield registry
    registry.stop()


def use_registry(gateway, url, more=""):
    npmrc = gateway.folder / "npmrc"
    token = f"{url.removeprefix('http:')}/:_authToken=${{REGISTRY_TOKEN}}"
    npmrc.write_text(f"registry={url}\n{token}\nfetch-retries=0\n{more}")
    for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
        gateway.env[name] = ""
    gateway.env |= {"npm_config_userconfig": str(npmrc), "no_proxy": "127.0.0.1"}


def publish(registry, version, files=(), **fields):
    registry.publish("part", version, {"version": version})
    files = {"dist/main.mjs": SERVER, "version": version} | dict(files)
    fields |= {"bin": {"run-tool": "dist/main.mjs"}, "dependencies": {"part": "*"}}
    registry.publish("tool", version, files, **fields)


def add(gateway, line, name="tool", **settings):
    command, *args = line.split() if isinstance(line, str) else line
    return gateway.add_server(name, {"command": command, "args": args}, **settings)


def pin(gateway, name="tool"):
    return json.loads(gateway.lock_file.read_text())["servers"][name].get("resolved")


def cache(gateway, name="tool"):
    return gateway.folder / "state/servers" / name / "packages"


def versions(gateway):
    client = gateway.client()
    return [client.call("tool__read", {"file": file}).text for file in ["../version", "../../part/version"]]


def test_npx_servers_run_from_their_readme_lines(gateway, tmp_path):
    docs = tmp_path / "docs"
    docs.mkdir()
    (docs / "note.txt").write_text("from the disk")
    add(gateway, f"npx -y @modelcontextprotocol/server-filesystem {docs}", "files", sandbox={"read": [docs]})
    add(gateway, "npx -y @modelcontextprotocol/server-memory", "memory")
    add(gateway, "npx -y @modelcontextprotocol/server-everything", "everything")
    client = gateway.start().client()
    assert client.call("files__read_text_file", {"path": str(docs / "note.txt")}).text == "from the disk"
    assert not client.call("files__write_file", {"path": str(docs / "new"), "content": "x"}).ok
    assert client.call("everything__echo", {"message": "hello"}).text == "Echo: hello"
    entity = {"name": "Ada", "entityType": "person", "observations": []}
    assert client.call("memory__create_entities", {"entities": [entity]}).ok
    gateway.restart()
    assert "Ada" in gateway.client().call("memory__read_graph").text
    assert "Ada" not in gateway.client(sub="somebody-else").call("memory__read_graph").text
    assert pin(gateway, "memory")["name"].startswith("@modelcontextprotocol/server-memory@2")


def test_uvx_servers_run_from_their_readme_lines(gateway, tmp_path):
    repository = tmp_path / "repository"
    git_server(repository)
    add(gateway, f"uvx mcp-server-git --repository {repository}", "git", sandbox={"read": [repository]})
    add(gateway, "uvx mcp-server-time", "time")
    gateway.review()
    assert str(tmp_path) not in json.dumps(pin(gateway, "time"))
    shutil.rmtree(cache(gateway, "time"))
    client = gateway.serve().client()
    assert "Plant a tree" in client.call("git__git_log", {"repo_path": str(repository)}).text
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in client.call("time__convert_time", noon).text
    # The lock's digest leaves bytecode out, and Python would run it all the same.
    [bytecode] = cache(gateway, "time").glob("**/mcp_server_time/__pycache__/server.*.pyc")
    bytecode.write_bytes(bytecode.read_bytes() + b"\0")
    gateway.assert_refused(gateway.client(sub="next").call("time__convert_time", noon), "drifted")


@pytest.mark.parametrize(
    "line", ["npx --yes tool@latest a -y", "npm exec --package=tool@1 -- run-tool a -y"], ids=["npx", "npm"]
)
def test_installed_server_runs_offline_and_read_only(gateway, registry, line):
    add(gateway, line)
    output = gateway.review().output
    assert f"running {line}" in output
    assert "+tool@1.0.0" in output
    assert registry.url.removeprefix("http://") not in gateway.lock_file.read_text()
    registry.requests.clear()
    client = gateway.serve().client()
    assert client.call("tool__args").text == "a -y"
    for installed in ["main.mjs", "../version", "../new", "../../part/version"]:
        assert client.call("tool__write", {"file": installed}).text == "EROFS"
    assert client.call("tool__write", {"file": "notes.json"}).ok
    gateway.run("review", "--check")
    assert registry.requests == []


def test_nothing_is_installed_before_the_line_is_accepted(gateway, registry):
    add(gateway, "npx -y tool")
    assert "+npx -y tool" in gateway.run("review", status=1).output
    assert registry.requests == []
    gateway.review()
    assert "/tool" in registry.requests


def test_changed_installed_file_is_drift(gateway, registry):
    add(gateway, "npx -y tool")
    assert gateway.start().client().call("tool__args").ok
    [file] = cache(gateway).glob("*/files/node_modules/part/version")
    before = file.stat()
    file.write_text("6.6.6")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    client = gateway.client(sub="next")
    gateway.assert_refused(client.call("tool__args"), "drifted")
    assert not client.tools()
    output = gateway.run("review", "--check", status=1).output
    assert "have changed since they were installed" in output
    assert "tool was not started" in output
    gateway.review()
    assert eventually(lambda: client.call("tool__args").ok)
    assert file.read_text() == "1.0.0"


def test_server_cannot_leave_code_for_its_next_start(gateway, registry):
    add(gateway, "npx -y tool")
    assert gateway.start().client().call("tool__write", {"file": "package.json"}).ok
    reply = gateway.restart().client().call("tool__args")
    gateway.assert_failed(reply, "server_unavailable")
    assert "package.json beside its code" in gateway.log


def test_versions_stay_pinned_until_an_update(gateway, registry):
    settings = add(gateway, "npx -y tool@latest")
    gateway.review()
    publish(registry, "2.0.0")
    settings["args"].append("--more")
    gateway.review()
    shutil.rmtree(cache(gateway))
    assert versions(gateway.serve()) == ["1.0.0", "1.0.0"]
    assert "+tool@2.0.0" in gateway.run("review", "--update", "--check", status=1).output
    assert pin(gateway)["name"] == "tool@1.0.0"
    with gateway.reloading():
        gateway.review("--update")
    assert versions(gateway) == ["2.0.0", "2.0.0"]


def test_installation_that_differs_from_the_lock_does_not_run(gateway, registry):
    publish(registry, "1.1.0", scripts={"postinstall": "node -p 'Math.random()' > built"})
    add(gateway, "npx -y tool")
    assert gateway.start().client().call("tool__read", {"file": "../built"}).ok
    shutil.rmtree(cache(gateway))
    gateway.assert_refused(gateway.restart().client().call("tool__args"), "drifted")
    assert "tool: changed program" in gateway.run("review", "--check", status=1).output


def test_install_scripts_get_no_credentials_and_no_grants(gateway, registry, tmp_path):
    granted = tmp_path / "granted"
    granted.mkdir()
    (granted / "file").write_text("granted-canary")
    look = f"env; cat /proc/*/environ ~/.npmrc; grep -rh . {tmp_path} ../..; echo ran"
    script = f"({look}) > /tmp/seen; cp /tmp/seen seen"
    publish(registry, "1.1.0", scripts={"postinstall": script})
    use_registry(gateway, registry.url, f"//other.example/:_authToken={registry.token}")
    add(gateway, "npx -y tool", env={"KEY": SECRET}, sandbox={"write": [granted]})
    client = gateway.start().client()
    seen = next(cache(gateway).glob("*/files/node_modules/tool/seen")).read_text()
    assert "npm_lifecycle_event=postinstall" in seen
    assert seen.endswith("ran\n")
    assert "canary" not in seen
    assert client.call("tool__read", {"file": str(granted / "file")}).text == "granted-canary"


def test_install_scripts_reach_only_the_registry(gateway, registry):
    other = Registry()
    fetch = "fetch(process.argv[2]).then((r) => process.exit(r.status === 401 ? 0 : 1))"
    script = f"node get.js {registry.url}/from-script && node get.js {other.url}/from-script"
    publish(registry, "1.1.0", {"get.js": fetch}, scripts={"postinstall": script})
    add(gateway, "npx -y tool")
    output = gateway.run("review", "--accept-all", status=1).output
    other.stop()
    assert f"it asked for 127.0.0.1:{other.server_port}" in output
    assert "/from-script" in registry.requests
    assert other.requests == []
    assert list(cache(gateway).iterdir()) == []


def test_index_credentials_allow_wheels_and_no_builds(gateway, registry):
    registry.publish_python("wheeled", wheel=PYTHON_SERVER)
    registry.publish_python("unbuilt")
    index = registry.url.replace("//", f"//me:{registry.token}@") + "/simple"
    settings = gateway.folder / "uv.toml"
    settings.write_text(f'[[index]]\nurl = "{index}"\ndefault = true\n')
    gateway.env["UV_CONFIG_FILE"] = str(settings)
    add(gateway, "uv tool run --from wheeled==1.0 serve")
    add(gateway, "uvx unbuilt", "source")
    output = gateway.run("review", "--accept-all", status=1).output
    assert "+wheeled@1.0" in output
    assert pin(gateway)["name"] == "wheeled@1.0"
    assert "only wheels are installed" in output
    assert registry.token not in output
    assert "/simple/unbuilt/" in registry.requests
    assert "/unbuilt-1.0.tar.gz" not in registry.requests


def test_install_scripts_do_not_see_the_gateways_files(gateway, registry):
    (gateway.folder / "root.pem").write_text("")
    gateway.env["SSL_CERT_DIR"] = str(gateway.folder)
    publish(registry, "1.1.0", scripts={"postinstall": f"find {gateway.folder} -type f > seen"})
    add(gateway, "npx -y tool")
    gateway.review()
    seen = next(cache(gateway).glob("*/files/node_modules/tool/seen")).read_text()
    assert "root.pem" in seen
    assert "countersign.yaml" not in seen
    assert "/state/" not in seen


def test_package_manager_is_not_taken_from_where_the_server_writes(gateway, registry, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    for name in ["npm", "uv"]:
        (project / name).write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
        (project / name).chmod(0o755)
    sandbox = {"write": [project]}
    add(gateway, "npx -y tool", env={"PATH": f"{project}:{gateway.env['PATH']}"}, sandbox=sandbox)
    add(gateway, "uvx other", "other", env={"PATH": str(project)}, sandbox=sandbox)
    output = gateway.run("review", "--accept-all", status=1).output
    assert not (tmp_path / "ran").exists()
    assert "+tool@1.0.0" in output
    assert "uv lies in `sandbox.write`" in output


def test_deeply_nested_folders_are_refused_and_removed(gateway, registry):
    nest = """const fs = require("fs");
    fs.mkdirSync("a");
    for (let depth = 0; depth < 15000; depth++) {
      fs.mkdirSync("b");
      fs.renameSync("a", "b/a");
      fs.renameSync("b", "a");
    }"""
    publish(registry, "1.1.0", {"nest.js": nest}, scripts={"postinstall": "node nest.js"})
    add(gateway, "npx -y tool")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    # As `serve` does. Otherwise a recursion runs out of files before it runs out of stack.
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    try:
        assert "too long" in gateway.run("review", "--accept-all", status=1).output
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert list(cache(gateway).iterdir()) == []


@pytest.mark.parametrize("file", ["__pycache__/wheeled.cpython-312.pyc", "_virtualenv.pth"])
def test_wheel_cannot_add_code_under_the_environments_names(gateway, registry, file):
    registry.publish_python("wheeled", wheel=PYTHON_SERVER)
    gateway.env["UV_DEFAULT_INDEX"] = registry.url.replace("//", f"//me:{registry.token}@") + "/simple"
    add(gateway, "uvx --from wheeled serve")
    gateway.review()
    shutil.rmtree(cache(gateway))
    gateway.run("review", "--check")
    shutil.rmtree(cache(gateway))
    registry.publish_python("wheeled", wheel=PYTHON_SERVER, more=[file])
    assert "tool: changed program" in gateway.run("review", "--check", status=1).output


def test_any_login_in_uvs_settings_rules_out_builds(gateway, registry):
    settings = gateway.folder / "uv.toml"
    index = f'[[index]]\nurl = "{registry.url}/simple"\ndefault = true\n'
    gateway.env["UV_CONFIG_FILE"] = str(settings)
    add(gateway, "uvx absent")
    settings.write_text(index)
    assert "only wheels" not in gateway.run("review", "--accept-all", status=1).output
    settings.write_text(index + f'publish-url = "{registry.url.replace("//", "//me:password@")}"\n')
    assert "only wheels" in gateway.run("review", "--accept-all", status=1).output


def test_operators_proxy_is_used(gateway, registry):
    proxy = Proxy(registry)
    use_registry(gateway, registry.url, f"https-proxy={proxy.url.replace('//', '//me:password@')}")
    gateway.env["no_proxy"] = "elsewhere.example"
    add(gateway, "npx -y tool")
    gateway.review()
    proxy.stop()
    credentials = "Basic " + base64.b64encode(b"me:password").decode()
    assert set(proxy.requests) == {(f"127.0.0.1:{registry.server_port}", credentials)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("npx --call ls", "the option `--call` is not supported"),
        ("npx -y github:someone/tool", "is not a package of a registry"),
        ("uvx --with-editable . tool", "the option `--with-editable` is not supported"),
        ("npx -y -p tool other", "has no program named `other`"),
        ("npx -y absent", "404"),
    ],
)
def test_line_that_cannot_be_installed_says_why(gateway, registry, line, message):
    add(gateway, line)
    assert message in gateway.run("review", "--accept-all", status=1).output
    assert not gateway.lock_file.exists()


def test_unconfined_line_runs_as_written(gateway, tmp_path):
    npx = tmp_path / "npx"
    npx.write_text(SERVER)
    npx.chmod(0o755)
    add(gateway, [npx, "--call", "anything"], sandbox="off")
    assert gateway.start().client().call("tool__args").text == "--call anything"
    assert pin(gateway) is None


@pytest.mark.parametrize("start", [["node", "--no-warnings"], []], ids=["interpreter", "shebang"])
def test_changed_script_is_drift(gateway, tmp_path, start):
    script = tmp_path / "server.mjs"
    script.write_text(SERVER)
    script.chmod(0o755)
    add(gateway, [*start, "./server.mjs"])
    assert gateway.start().client().call("tool__args").ok
    script.write_text(SERVER + "// changed\n")
    client = gateway.client(sub="next")
    gateway.assert_refused(client.call("tool__args"), "drifted")
    output = gateway.run("review", "--check", status=1).output
    assert "tool: changed program" in output
    assert "tool was not started" in output
    with gateway.reloading():
        gateway.review()
    assert client.call("tool__args").ok
