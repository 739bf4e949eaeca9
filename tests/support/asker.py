"""The Python twin of asker.mjs, as a program."""

import asyncio
import json
import sys

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client


def say(value):
    print(json.dumps(value), flush=True)


async def elicit(_context, params):
    say({"way": "elicitation", "url": params.url})
    return types.ElicitResult(action="accept")


async def ask(mode, way, url, token, call):
    options = {"elicitation_callback": elicit} if way == "elicitation" else {}
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, **options) as client,
    ):
        result = await client.call_tool(**call)
        decision = (result.meta or {}).get("countersign/decision", {})
        if decision.get("outcome") == "pending":
            say({"way": "result", "url": decision["url"]})
            result = await client.call_tool(**call)
        say(result.model_dump(mode="json", by_alias=True, exclude_none=True))


asyncio.run(ask(**json.loads(sys.argv[1])))
