"""The official clients behind one function."""

import asyncio
import json
import subprocess

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.machine import NODE, SUPPORT
from support.protocol import LEGACY, MODERN

# Each client, in each mode, with the revision that it should settle on.
SDKS = {
    "python-auto": MODERN,
    "python-legacy": LEGACY,
    "typescript2-auto": MODERN,
    "typescript2-legacy": LEGACY,
    "typescript1-legacy": LEGACY,
}


def drive(sdk, url, token, calls):
    """Connects, lists and makes each (name, arguments) call. Returns `version`, `tools` and `results`."""
    library, mode = sdk.split("-")
    if library == "python":
        return asyncio.run(_drive_python(mode, url, token, calls))
    job = json.dumps({"library": library, "mode": mode, "url": url, "token": token, "calls": calls})
    done = subprocess.run([NODE, SUPPORT / "sdk.mjs"], input=job, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def _drive_python(mode, url, token, calls):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        tools = (await client.list_tools()).tools
        results = [await client.call_tool(name, arguments) for name, arguments in calls]
        return {
            "version": client.protocol_version,
            "tools": [tool.name for tool in tools],
            "results": [
                result.model_dump(mode="json", by_alias=True, exclude_none=True) for result in results
            ],
        }
