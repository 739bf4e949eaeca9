"""The console without a browser."""

import re
from urllib.parse import urlencode

from support.client import fetch
from support.holds import PASSWORD


class Visitor:
    """Keeps cookies and posts forms, sending exactly the headers that it is given."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.cookies = {}

    def log_in(self, name, password=PASSWORD, **fields):
        return self.post("/login", name=name, password=password, **fields)

    @property
    def is_in(self):
        return self.get("/").status == 200

    @property
    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/").body.decode())[1]

    def get(self, path, headers=None):
        return self._send("GET", path, None, headers or {})

    def post(self, path, headers=None, **fields):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return self._send("POST", path, urlencode(fields), form | (headers or {}))

    def _send(self, method, path, body, headers):
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        reply = fetch(self.gateway.url + path, method, body, {"Cookie": cookies} | headers, self.gateway.tls)
        self.cookies |= [line.split(";")[0].split("=", 1) for line in reply.headers.get_all("Set-Cookie", [])]
        return reply


def add_user(gateway, name, *flags, password=PASSWORD, status=0):
    return gateway.run("user", "add", name, *flags, "--password-stdin", input=password, status=status)


def api(gateway, path, token, method="GET", body=None):
    return fetch(gateway.url + path, method, body, {"Authorization": token and f"Bearer {token}"})
