"""An MCP client for both eras that sends exactly the bytes and headers it is given."""

import http.client
import itertools
import json
import re
import socket
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from support.machine import eventually
from support.protocol import CAPABILITIES_KEY, MODERN, REVISIONS, VERSION_KEY, mirrored_name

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


class Stream:
    """An HTTP exchange that is read in the background, so that a test can act while it is open."""

    def __init__(self, url, method, body, headers):
        self.id = body and json.loads(body).get("id")
        self.messages = []
        self.ended = False
        self._response = None
        parts = urlsplit(url)
        self._connection = http.client.HTTPConnection(parts.netloc, timeout=60)
        self._connection.request(method, parts.path, body, _present(headers))
        self._socket = self._connection.sock
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def status(self):
        return eventually(lambda: self._response).status

    def heard(self, method):
        """The parameters of each such message so far."""
        return [each.get("params", {}) for each in self.messages if each.get("method") == method]

    def wait_for(self, method):
        return eventually(lambda: self.heard(method))[0]

    def finish(self):
        """Waits for the end, and returns the last message as a `Reply`."""
        eventually(lambda: self.ended, interval=0.005)
        body = json.dumps(self.messages[-1]).encode() if self.messages else b""
        return Reply(self.status, http.client.HTTPMessage(), body)

    def close(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _read(self):
        with closing(self._connection), suppress(OSError, http.client.HTTPException):
            self._response = response = self._connection.getresponse()
            if response.headers.get_content_type() == "text/event-stream":
                for line in response:
                    if line.startswith(b"data:") and line[5:].strip():
                        self.messages.append(json.loads(line[5:]))
            elif body := response.read():
                self.messages.append(json.loads(body))
        self.ended = True


class Client:
    def __init__(self, url, token=None, era=MODERN, tls=None, capabilities=None):
        self.url = url
        self.token = token
        self.era = era
        self.tls = tls
        self.capabilities = capabilities or {}
        self.session = None
        # Any revision that is not known to be legacy is spoken the modern way.
        self.modern = era == MODERN or era not in REVISIONS
        self._ids = itertools.count(1)
        if not self.modern:
            self._initialize()

    def call(self, name, arguments=None, headers=None, **params):
        """`arguments` is a value to encode, or bytes to place in the message as they are."""
        if not isinstance(arguments, bytes):
            arguments = json.dumps({} if arguments is None else arguments).encode()
        body = self.encode("tools/call", {"name": name, "arguments": "<arguments>"} | params)
        body = body.replace(b'"<arguments>"', arguments, 1)
        return self.post(body, self.headers("tools/call", name) | (headers or {}))

    def begin_call(self, name, arguments=None, headers=None, **params):
        return self.open("tools/call", {"name": name, "arguments": arguments or {}} | params, headers)

    def converse(self, name, answer, method="tools/call", arguments=None):
        """Answers each question with `answer(question)`, in this era's way. Returns them and the reply."""
        params, questions = {"name": name, "arguments": arguments or {}}, []
        if not self.modern:
            stream, answered = self.open(method, params), 0

            def is_over():
                nonlocal answered
                questions[:] = [each for each in stream.messages if "method" in each and "id" in each]
                for question in questions[answered:]:
                    assert self.send({"id": question["id"], "result": answer(question)}).status == 202
                answered = len(questions)
                return stream.ended

            eventually(is_over)
            return questions, stream.finish()
        reply = self.request(method, params)
        while (result := reply.message.get("result", {})).get("resultType") == "input_required":
            asked = result.get("inputRequests", {})
            questions += asked.values()
            assert len(questions) < 100
            state = {key: result[key] for key in ["requestState"] if key in result}
            answers = {key: answer(question) for key, question in asked.items()}
            reply = self.request(method, params | state | {"inputResponses": answers})
        return questions, reply

    def cancel(self, stream):
        if self.modern:
            stream.close()
        else:
            self.send({"method": "notifications/cancelled", "params": {"requestId": stream.id}})

    def read(self, uri):
        return self.request("resources/read", {"uri": uri})

    def listen(self, *uris, **wanted):
        """A stream of changes to the lists and to these resources, in this era's way."""
        if self.modern:
            wanted = wanted or {"toolsListChanged": True, "promptsListChanged": True}
            wanted |= {"resourceSubscriptions": uris} if uris else {}
            stream = self.open("subscriptions/listen", {"notifications": wanted})
            stream.wait_for("notifications/subscriptions/acknowledged")
            return stream
        stream = Stream(self.url, "GET", None, self.headers("GET"))
        assert stream.status == 200
        for uri in uris:
            assert self.request("resources/subscribe", {"uri": uri}).ok
        return stream

    def tools(self):
        """The listed definitions by name."""
        return {tool["name"]: tool for tool in self.request("tools/list").result["tools"]}

    def introduction(self):
        """The result of `server/discover` or `initialize`."""
        return self.request("server/discover").result if self.modern else self._initialized

    def request(self, method, params=None, headers=None):
        usual = self.headers(method, mirrored_name(method, params or {}))
        return self.post(self.encode(method, params), usual | (headers or {}))

    def open(self, method, params=None, headers=None):
        """As `request`, without waiting for the answer."""
        usual = self.headers(method, mirrored_name(method, params or {}))
        return Stream(self.url, "POST", self.encode(method, params), usual | (headers or {}))

    def send(self, message):
        """A notification or a response."""
        body = json.dumps({"jsonrpc": "2.0"} | message).encode()
        return self.post(body, self.headers(message.get("method")))

    def encode(self, method, params=None):
        params = dict(params or {})
        if self.modern:
            usual = {VERSION_KEY: self.era, CAPABILITIES_KEY: self.capabilities}
            params["_meta"] = usual | params.get("_meta", {})
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        return json.dumps(message).encode()

    def headers(self, method, name=None):
        has_version = method != "initialize" and self.era not in ("2024-11-05", "2025-03-26")
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Authorization": self.token and f"Bearer {self.token}",
            "MCP-Protocol-Version": self.era if has_version else None,
            "Mcp-Session-Id": self.session,
        }
        if self.modern:
            headers |= {"Mcp-Method": method, "Mcp-Name": name}
        return _present(headers)

    def post(self, body, headers):
        return fetch(self.url, "POST", body, headers, self.tls)

    def _initialize(self):
        about = {"name": "tests", "version": "1"}
        params = {"protocolVersion": self.era, "capabilities": self.capabilities, "clientInfo": about}
        reply = self.request("initialize", params)
        assert reply.result["protocolVersion"] == self.era
        self._initialized = reply.result
        self.session = reply.headers["Mcp-Session-Id"]
        done = self.send({"method": "notifications/initialized"})
        assert done.status == 202, done


def fetch(url, method="GET", body=None, headers=None, tls=None):
    """One HTTP exchange. A header whose value is None is left out."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        connection = http.client.HTTPSConnection(parts.netloc, timeout=60, context=tls)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    headers = _present(headers)
    with closing(connection):
        connection.connect()
        # A server may answer an oversized request, and hang up, before it has all been sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers)
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def _present(headers):
    return {name: value for name, value in (headers or {}).items() if value is not None}
