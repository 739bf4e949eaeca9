"""How bytes reach the mock server: Streamable HTTP, or a stdio process that relays them."""

import json
import socket
import sys
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer

from support.machine import SUPPORT
from support.protocol import LEGACY, MODERN


class _Transport(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, mock, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.mock = mock
        self.port = self.server_address[1]
        self._peers = []

    def finish_request(self, request, address):
        self._peers.append(request)
        with suppress(ConnectionError):
            super().finish_request(request, address)

    def stop(self):
        self.shutdown()
        self.server_close()
        for peer in self._peers:
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)


class HttpTransport(_Transport):
    def __init__(self, mock):
        super().__init__(mock, _HttpHandler)
        self.sessions = set()
        self.connection = {"url": f"http://127.0.0.1:{self.port}/mcp"}


class StdioTransport(_Transport):
    def __init__(self, mock):
        super().__init__(mock, _StdioHandler)
        arguments = ["-I", "-S", str(SUPPORT / "relay.py"), str(self.port)]
        self.connection = {"command": sys.executable, "args": arguments}


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        mock = self.server.mock
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        request = mock.receive(body, self.headers)
        method = request.message.get("method")
        headers = {}
        if mock.era == LEGACY and method == "initialize":
            headers["Mcp-Session-Id"] = uuid.uuid4().hex
            self.server.sessions.add(headers["Mcp-Session-Id"])
        elif mock.era == LEGACY and self.headers["Mcp-Session-Id"] not in self.server.sessions:
            return self._reply(404 if "Mcp-Session-Id" in self.headers else 400)
        if not method or "id" not in request.message:
            return self._reply(202)
        if mock.era == MODERN and method == "subscriptions/listen":
            return self._stream_changes(request)
        status, reply = mock.answer(request)
        if status == 200 and mock.answers_with_sse:
            return self._reply(status, _event(reply), headers | {"Content-Type": "text/event-stream"})
        return self._reply(status, reply, headers | {"Content-Type": "application/json"})

    def do_GET(self):
        if self.headers["Mcp-Session-Id"] in self.server.sessions:
            self._stream_changes(None)
        else:
            self._reply(405)

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self._reply(200)

    def log_message(self, *_):
        pass

    def _reply(self, status, body=b"", headers=None):
        self._begin(status, (headers or {}) | {"Content-Length": len(body)})
        self.wfile.write(body)

    def _stream_changes(self, request):
        self._begin(200, {"Content-Type": "text/event-stream", "Connection": "close"})
        self.server.mock.subscribe(lambda message: self.wfile.write(_event(message)), request)
        self.rfile.read()

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


class _StdioHandler(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        mock = self.server.mock
        self._writing = threading.Lock()
        process = json.loads(self.rfile.readline())
        mock.processes.append(process)
        for line in self.rfile:
            request = mock.receive(line, pid=process["pid"])
            method = request.message.get("method")
            if mock.era == LEGACY and method == "notifications/initialized":
                mock.subscribe(self._send)
            elif mock.era == MODERN and method == "subscriptions/listen":
                mock.subscribe(self._send, request)
            elif method and "id" in request.message:
                threading.Thread(target=self._answer, args=[request], daemon=True).start()

    def _answer(self, request):
        _, reply = self.server.mock.answer(request)
        with suppress(OSError):
            self._send(reply)

    def _send(self, message):
        with self._writing:
            self.wfile.write(message + b"\n")


def _event(message):
    return b"event: message\ndata: " + message + b"\n\n"
