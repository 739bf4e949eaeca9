"""An MCP client for both eras that sends exactly the bytes and headers it is given."""

import http.client
import itertools
import json
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from support.protocol import CAPABILITIES_KEY, LEGACY, MODERN, VERSION_KEY

DECISION_KEY = "countersign/decision"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @cached_property
    def messages(self):
        if self.headers.get_content_type() != "text/event-stream":
            return [json.loads(self.body)]
        events = re.split(rb"\r?\n\r?\n", self.body)
        data = [b"\n".join(re.findall(rb"(?m)^data: ?(.*)$", event)) for event in events]
        return [json.loads(each) for each in data if each.strip()]

    @property
    def message(self):
        return self.messages[-1]

    @property
    def result(self):
        assert "result" in self.message, self
        return self.message["result"]

    @property
    def error(self):
        assert "error" in self.message, self
        return self.message["error"]

    @property
    def ok(self):
        return self.status == 200 and "result" in self.message and not self.result.get("isError")

    @property
    def text(self):
        return "".join(block.get("text", "") for block in self.result["content"])

    @property
    def decision(self):
        """What the gateway says about a call it refused or could not finish; empty otherwise."""
        holder = self.error.get("data") if "error" in self.message else self.result.get("_meta")
        return (holder or {}).get(DECISION_KEY, {})

    def __repr__(self):
        return f"Reply({self.status}, {self.body[:600]!r})"


class Client:
    def __init__(self, url, token=None, era=MODERN, tls=None):
        self.url = url
        self.token = token
        self.era = era
        self.tls = tls
        self.session = None
        self._ids = itertools.count(1)
        if era == LEGACY:
            self._initialize()

    def call(self, name, arguments=None, headers=None, **params):
        """`arguments` is a value to encode, or bytes to place in the message as they are."""
        if not isinstance(arguments, bytes):
            arguments = json.dumps({} if arguments is None else arguments).encode()
        body = self.encode("tools/call", {"name": name, "arguments": "<arguments>"} | params)
        body = body.replace(b'"<arguments>"', arguments, 1)
        return self.post(body, self.headers("tools/call", name) | (headers or {}))

    def tools(self):
        """The listed definitions by name."""
        return {tool["name"]: tool for tool in self.request("tools/list").result["tools"]}

    def request(self, method, params=None, headers=None):
        return self.post(self.encode(method, params), self.headers(method) | (headers or {}))

    def encode(self, method, params=None):
        params = dict(params or {})
        if self.era != LEGACY:
            params["_meta"] = {VERSION_KEY: self.era, CAPABILITIES_KEY: {}} | params.get("_meta", {})
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        return json.dumps(message).encode()

    def headers(self, method, name=None):
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Authorization": self.token and f"Bearer {self.token}",
            "MCP-Protocol-Version": None if method == "initialize" else self.era,
            "Mcp-Session-Id": self.session,
        }
        if self.era != LEGACY:
            headers |= {"Mcp-Method": method, "Mcp-Name": name}
        return {name: value for name, value in headers.items() if value is not None}

    def post(self, body, headers):
        return fetch(self.url, "POST", body, headers, self.tls)

    def _initialize(self):
        about = {"name": "tests", "version": "1"}
        reply = self.request(
            "initialize", {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": about}
        )
        assert reply.result["protocolVersion"] == LEGACY
        self.session = reply.headers["Mcp-Session-Id"]
        method = "notifications/initialized"
        done = self.post(json.dumps({"jsonrpc": "2.0", "method": method}).encode(), self.headers(method))
        assert done.status == 202, done


def fetch(url, method="GET", body=None, headers=None, tls=None):
    """One HTTP exchange. A header whose value is None is left out."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        connection = http.client.HTTPSConnection(parts.netloc, timeout=60, context=tls)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    headers = {name: value for name, value in (headers or {}).items() if value is not None}
    with closing(connection):
        # A server may answer an oversized request, and hang up, before it has all been sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers)
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
