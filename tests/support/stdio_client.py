"""`countersign stdio` as a child process, spoken to line by line."""

import json
import os
import re
import signal
import subprocess
import threading

from support.machine import BINARY, end, eventually, is_running
from support.protocol import CAPABILITIES_KEY, MODERN, VERSION_KEY


class StdioClient:
    def __init__(self, log_file, arguments, token, era=MODERN):
        self.era = era
        self.log_file = log_file
        self.lines = []
        env = os.environ | {"COUNTERSIGN_TOKEN": token or ""}
        with log_file.open("w") as log:
            self.process = subprocess.Popen(
                [BINARY, "stdio", *arguments],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def messages(self):
        return [json.loads(line) for line in list(self.lines)]

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def started_gateways(self):
        return [int(pid) for pid in re.findall(r"gateway, pid (\d+)", self.log)]

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def encode(self, request_id, method, **params):
        """A request, or a notification if `request_id` is None."""
        if self.era == MODERN and request_id is not None:
            params["_meta"] = {VERSION_KEY: MODERN, CAPABILITIES_KEY: {}}
        named = {} if request_id is None else {"id": request_id}
        return json.dumps({"jsonrpc": "2.0"} | named | {"method": method, "params": params}).encode()

    def send(self, request_id, method, **params):
        self.write(self.encode(request_id, method, **params) + b"\n")

    def greet(self, **capabilities):
        """Sends a legacy handshake, without waiting for its answer."""
        if self.era != MODERN:
            about = {"name": "tests", "version": "1"}
            self.send(
                "hello", "initialize", protocolVersion=self.era, capabilities=capabilities, clientInfo=about
            )
            self.send(None, "notifications/initialized")
        return self

    def begin_call(self, request_id, name, **arguments):
        self.send(request_id, "tools/call", name=name, arguments=arguments)

    def call(self, request_id, name, **arguments):
        self.begin_call(request_id, name, **arguments)
        return self.answer(request_id)

    def answers(self, request_id):
        single = [each for each in self.messages if isinstance(each, dict)]
        return [each for each in single if "method" not in each and each.get("id") == request_id]

    def answer(self, request_id):
        [answer] = eventually(lambda: self.answers(request_id), timeout=45)
        return answer

    def heard(self, method):
        return [each for each in self.messages if each.get("method") == method]

    def finish(self):
        """Ends the input, and returns the exit status."""
        self.process.stdin.close()
        status = self.process.wait(15)
        self._reader.join()
        return status

    def stop(self):
        """Ends the relay and every gateway that it started."""
        end(self.process)
        for pid in filter(is_running, self.started_gateways):
            os.kill(pid, signal.SIGTERM)
            eventually(lambda pid=pid: not is_running(pid))

    def _read(self):
        for line in self.process.stdout:
            self.lines.append(line)
