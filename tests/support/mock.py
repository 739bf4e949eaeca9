"""A scriptable MCP server that lives in the test's process and remembers all it receives."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message

from support.mock_transports import HttpTransport, StdioTransport
from support.protocol import CAPABILITIES_KEY, LEGACY, MODERN, SUBSCRIPTION_KEY, VERSION_KEY

TRANSPORTS = ["http", "stdio"]


def tool(name, required=(), **properties):
    """A definition. Each property is a type's name or a schema."""
    schemas = {key: {"type": each} if isinstance(each, str) else each for key, each in properties.items()}
    schema = {"type": "object", "properties": schemas, "required": list(required)}
    return {"name": name, "description": f"The {name} tool.", "inputSchema": schema}


def text_result(text):
    return {"content": [{"type": "text", "text": text}]}


@dataclass
class Received:
    body: bytes
    headers: Message | None
    message: dict
    pid: int | None

    @property
    def params(self):
        return self.message.get("params", {})

    @property
    def arguments(self):
        return self.params.get("arguments", {})


class MockServer:
    """A call answers with its arguments as JSON text, unless `handlers` has an entry for the tool.

    A handler takes the `Received` call and returns a result: a dict, or bytes to send as they are.
    """

    def __init__(self, tools, transport="http", era=MODERN):
        self.era = era
        self.tools = {each["name"]: each for each in tools}
        self.handlers = {}
        self.page_size = None
        self.answers_with_sse = era == LEGACY
        self.ledger = []
        # One entry for each stdio process started: pid, env, cwd and args.
        self.processes = []
        # One function for each open stream that wants to hear of changes.
        self.listeners = []
        self.stopped = threading.Event()
        self._transport = {"http": HttpTransport, "stdio": StdioTransport}[transport](self)
        self.connection = self._transport.connection
        threading.Thread(target=self._transport.serve_forever, args=[0.02], daemon=True).start()

    @property
    def calls(self):
        return self.received("tools/call")

    def received(self, method):
        return [each for each in self.ledger if each.message.get("method") == method]

    def define(self, definition):
        """Adds or replaces a tool, and tells nobody."""
        self.tools[definition["name"]] = definition

    def announce_change(self):
        for notify in list(self.listeners):
            with suppress(OSError, ValueError):
                notify()

    def hang(self, _call):
        """A handler that answers only when the test is over."""
        self.stopped.wait()
        return text_result("too late")

    def stop(self):
        if not self.stopped.is_set():
            self.stopped.set()
            self._transport.stop()

    def receive(self, body, headers=None, pid=None):
        received = Received(body, headers, json.loads(body), pid)
        self.ledger.append(received)
        return received

    def answer(self, request):
        """The HTTP status and the bytes of the reply to a request."""
        method = request.message["method"]
        if self.era == MODERN and not _is_modern(request):
            return 400, _error(request, -32020, "The metadata or the headers are wrong")
        result = self._result(method, request)
        if result is None:
            return (404 if self.era == MODERN else 200), _error(request, -32601, "Method not found")
        if isinstance(result, dict):
            result = json.dumps(result | ({"resultType": "complete"} if self.era == MODERN else {})).encode()
        return 200, b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (
            json.dumps(request.message["id"]).encode(),
            result,
        )

    def subscribe(self, send, request=None):
        """Sends changes to `send` from now on: for a listen request, or on a legacy stream."""
        params = {"_meta": {SUBSCRIPTION_KEY: request.message["id"]}} if request else {}
        if request:
            honoured = {"notifications": {"toolsListChanged": True}}
            send(_notification("notifications/subscriptions/acknowledged", params | honoured))
        self.listeners.append(lambda: send(_notification("notifications/tools/list_changed", params)))

    def _result(self, method, request):
        capabilities = {"capabilities": {"tools": {"listChanged": True}}}
        cache = {"ttlMs": 0, "cacheScope": "public"} if self.era == MODERN else {}
        match method:
            case "server/discover" if self.era == MODERN:
                return {"supportedVersions": [MODERN]} | capabilities | cache
            case "initialize" if self.era == LEGACY:
                return {
                    "protocolVersion": LEGACY,
                    "serverInfo": {"name": "mock", "version": "1"},
                } | capabilities
            case "ping" if self.era == LEGACY:
                return {}
            case "tools/list":
                return self._page(int(request.params.get("cursor", 0))) | cache
            case "tools/call" if request.params["name"] in self.tools:
                handler = self.handlers.get(request.params["name"])
                return handler(request) if handler else text_result(json.dumps(request.arguments))

    def _page(self, start):
        tools = list(self.tools.values())
        stop = start + (self.page_size or len(tools))
        return {"tools": tools[start:stop]} | ({"nextCursor": str(stop)} if stop < len(tools) else {})


def _is_modern(request):
    meta = request.params.get("_meta", {})
    mirrors = {
        "MCP-Protocol-Version": MODERN,
        "Mcp-Method": request.message["method"],
        "Mcp-Name": request.params.get("name"),
    }
    agree = request.headers is None or all(request.headers[name] == value for name, value in mirrors.items())
    return agree and meta.get(VERSION_KEY) == MODERN and CAPABILITIES_KEY in meta


def _error(request, code, message):
    error = {"code": code, "message": message}
    return json.dumps({"jsonrpc": "2.0", "id": request.message["id"], "error": error}).encode()


def _notification(method, params):
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode()
