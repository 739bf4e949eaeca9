"""`countersign demo` shows verdicts, then serves a real client."""

import os
import re

from support.client import Client
from support.machine import BINARY, end, eventually, free_port, listening
from support.sdk import drive


def test_demo(tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    home, output = tmp_path / "home", tmp_path / "output"
    home.mkdir()
    command = [BINARY, "demo", "--listen", f"127.0.0.1:{port}"]
    env = os.environ | {"HOME": str(home), "TMPDIR": str(home)}
    with output.open("w") as stdout, listening(command, port, stdout=stdout, cwd=home, env=env) as demo:
        token = eventually(lambda: re.search(r"(eyJ[\w.-]+)\s", output.read_text()), timeout=60)[1]
        eventually(lambda: url in output.read_text())
        assert "allowed" in output.read_text().lower()
        assert re.search("denied|refused", output.read_text().lower())

        tools = drive("python-auto", url, token, [])["tools"]
        assert {"shop__get_order", "shop__read_ticket", "shop__refund"} <= set(tools)
        assert Client(url).request("tools/list").status == 401
        refused = Client(url, token).call("shop__get_order", {"order_id": "1", "tenant_id": "another"})
        assert refused.decision["reason"] == "bound_argument"

        assert end(demo) == 0
    assert list(home.iterdir()) == []
