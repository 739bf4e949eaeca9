"""A gateway in front of the prying server, under root or an ordinary account."""

import json
import os
import shutil
import subprocess
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

from support.gateway import Gateway
from support.machine import SUPPORT

ACCOUNTS = ["root", "user"] if os.geteuid() == 0 else ["user"]
NOBODY = "65534"


class Prying:
    """Change `server` and `gateway`, then `start()`."""

    def __init__(self, top, account):
        self.top = top
        self.changes_account = account == "user" and os.geteuid() == 0
        self.gateway = Gateway(self.folder("project"))
        self.gateway.env["HOME"] = str(self.folder("home"))
        script = shutil.copy(SUPPORT / "prying_server.py", self.folder("code"))
        # The tests' own interpreter may lie in a home folder that another account cannot enter.
        connection = {"command": "/usr/bin/python3", "args": [script], "protocol": "legacy", "sandbox": {}}
        self.server = self.gateway.add_server("pry", connection)

    def folder(self, name):
        (self.top / name).mkdir(parents=True, exist_ok=True)
        return self.top / name

    def file(self, name, text="canary"):
        self.folder(Path(name).parent)
        (self.top / name).write_text(text)
        return self.top / name

    def start(self, wrapper=(), **grants):
        if grants:
            self.server["sandbox"] = grants
        self.gateway.review()
        if self.changes_account:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", self.top], check=True)
            wrapper = [*wrapper, "setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]
        self.gateway.serve(wrapper)
        return self

    def call(self, code, **claims):
        return self.gateway.client(**claims).call("pry__run", {"code": textwrap.dedent(code)})

    def value(self, code, **claims):
        reply = self.call(code, **claims)
        assert reply.ok, reply
        return json.loads(reply.text)

    def error(self, code, **claims):
        reply = self.call(code, **claims)
        assert not reply.ok, reply
        assert not reply.decision, reply
        return reply.text


@contextmanager
def prying(account):
    with tempfile.TemporaryDirectory() as top:
        made = Prying(Path(top).resolve(), account)
        try:
            yield made
        finally:
            made.gateway.stop()
        assert "panicked" not in made.gateway.log
