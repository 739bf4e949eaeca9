"""Takes an official client that can answer every question through a list of steps."""

import asyncio
import json
import re
import subprocess
from contextlib import AsyncExitStack

import httpx2
import mcp_types as types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.machine import NODE, SUPPORT
from support.protocol import MODERN

ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"name": "Ada", "interpretation": "snake"}},
    "url": {"action": "accept"},
    "sampling/createMessage": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}},
    "roots/list": {"roots": [{"uri": "file:///project", "name": "Project"}]},
}


def tour(sdk, target, steps):
    """`target` has `url` and `headers`, or a `command`. `steps` maps labels to (action, params).

    Returns `modern`, and under `report` each step's `result` or `error`, `questions` and `progress`.
    """
    library, mode = sdk.split("-")
    if library == "python":
        return asyncio.run(_PythonTour().run(mode, target, steps))
    job = json.dumps({"library": library, "mode": mode, "target": target, "steps": steps, "answers": ANSWERS})
    done = subprocess.run(
        [NODE, SUPPORT / "tour.mjs"], input=job, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class _PythonTour:
    async def run(self, mode, target, steps):
        self.heard, report = [], {}
        async with AsyncExitStack() as self.stack:
            self.client = await self.stack.enter_async_context(await self._client(mode, target))
            self.modern = self.client.protocol_version == MODERN
            if not self.modern:
                await self.client.set_logging_level("debug")
            for label, (action, params) in steps.items():
                self.seen = report[label] = {"questions": [], "progress": []}
                try:
                    act = getattr(self, action, None) or getattr(self.client, action)
                    self.seen["result"] = _plain(await act(**params))
                except MCPError as error:
                    self.seen["error"] = error.code
        return {"modern": self.modern, "report": report}

    async def call(self, name, arguments):
        async def note(progress, total, _message):
            self.seen["progress"].append([progress, total])

        return await self.client.call_tool(name, arguments, progress_callback=note)

    async def instructions(self):
        return self.client.instructions

    async def complete(self, ref, argument, context=None):
        kind = types.PromptReference if "name" in ref else types.ResourceTemplateReference
        return await self.client.complete(kind(**ref), argument, context and context["arguments"])

    async def subscribe(self, uri):
        async def follow(subscription):
            async for event in subscription:
                self.heard.append(event.uri)

        if self.modern:
            subscription = await self.stack.enter_async_context(
                self.client.listen(resource_subscriptions=[uri])
            )
            self.stack.callback(asyncio.create_task(follow(subscription)).cancel)
        else:
            await self.client.subscribe_resource(uri)
        return True

    async def hear(self, pattern):
        for _ in range(400):
            if any(re.search(pattern, each) for each in self.heard):
                return True
            await asyncio.sleep(0.02)
        return False

    async def _client(self, mode, target):
        async def elicit(_context, params):
            self.seen["questions"].append(_plain(params))
            return types.ElicitResult(**ANSWERS["url" if params.mode == "url" else "elicitation/create"])

        async def sample(_context, params):
            self.seen["questions"].append(_plain(params))
            return types.CreateMessageResult(**ANSWERS["sampling/createMessage"])

        async def roots(_context):
            return types.ListRootsResult(**ANSWERS["roots/list"])

        async def log(params):
            self.heard.append(params.data)

        async def notice(message):
            if isinstance(message, types.ResourceUpdatedNotification):
                self.heard.append(str(message.params.uri))

        if "url" in target:
            http = httpx2.AsyncClient(headers=target["headers"], timeout=60, trust_env=False)
            server = streamable_http_client(
                target["url"], http_client=await self.stack.enter_async_context(http)
            )
        else:
            server = StdioServerParameters(**target)
        return Client(
            server,
            mode=mode,
            cache=None,
            read_timeout_seconds=30,
            log_level="debug",
            elicitation_callback=elicit,
            sampling_callback=sample,
            list_roots_callback=roots,
            logging_callback=log,
            message_handler=notice,
        )


def _plain(value):
    if not hasattr(value, "model_dump"):
        return value
    return value.model_dump(mode="json", by_alias=True, exclude_none=True)
