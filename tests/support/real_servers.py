"""Published MCP servers, each with something to serve."""

import subprocess

from support.machine import NODE, NODE_MODULES, VENV


def filesystem_server(folder):
    folder.mkdir()
    (folder / "note.txt").write_text("Grüße from the disk")
    script = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"
    return {"command": str(NODE), "args": [str(script), str(folder)]}


def git_server(folder):
    folder.mkdir()
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run(
        [*git, "commit", "--quiet", "--no-gpg-sign", "--allow-empty", "-m", "Plant a tree"], check=True
    )
    return {"command": str(VENV / "bin/mcp-server-git"), "args": ["--repository", str(folder)]}
