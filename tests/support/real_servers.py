"""Published MCP servers, each with something to serve."""

import subprocess
from contextlib import contextmanager

from support.machine import NODE, NODE_MODULES, SUPPORT, VENV, free_port, listening


def filesystem_server(folder):
    folder.mkdir()
    (folder / "note.txt").write_text("Grüße from the disk")
    script = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"
    return {"command": str(NODE), "args": [str(script), str(folder)], "sandbox": {"write": [str(folder)]}}


def git_server(folder):
    folder.mkdir()
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run(
        [*git, "commit", "--quiet", "--no-gpg-sign", "--allow-empty", "-m", "Plant a tree"], check=True
    )
    program = str(VENV / "bin/mcp-server-git")
    return {"command": program, "args": ["--repository", str(folder)], "sandbox": {"write": [str(folder)]}}


@contextmanager
def everything_server(transport, env):
    """The reference server over `stdio`, `streamableHttp` or `sse`."""
    script = str(NODE_MODULES / "@modelcontextprotocol/server-everything/dist/index.js")
    if transport == "stdio":
        yield {"command": str(NODE), "args": [script], "env": env}
        return
    port = free_port()
    command = [NODE, "--import", SUPPORT / "loopback.mjs", script, transport]
    with listening(command, port, env=env | {"PORT": str(port)}):
        yield {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
