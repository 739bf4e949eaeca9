"""A package registry and an HTTP proxy, both on loopback."""

import base64
import hashlib
import io
import json
import select
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Service(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Registry(Service):
    """Serves only those who bring `token`."""

    token = "registry-canary-0123456789"

    def __init__(self):
        super().__init__(RegistryHandler)
        self.documents = {}
        self.archives = {}

    def publish(self, name, version, files, **fields):
        manifest = {"name": name, "version": version} | fields
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for path, text in (files | {"package.json": json.dumps(manifest)}).items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(text.encode())
                tar.addfile(entry, io.BytesIO(text.encode()))
        path = f"/{name}/-/{name}-{version}.tgz"
        self.archives[path] = archive.getvalue()
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()
        document = self.documents.setdefault(f"/{name}", {"name": name, "versions": {}})
        dist = {"tarball": self.url + path, "integrity": integrity}
        document["versions"][version] = manifest | {"dist": dist}
        document["dist-tags"] = {"latest": version}

    def publish_python(self, name, wheel=None, more=()):
        """Version 1.0, whose program `serve` is the `main` in `wheel`. Without that, only as source."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            files.writestr(f"{name}.py", wheel or "")
            for file in more:
                files.writestr(file, "# added\n")
            for file, text in {
                "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "entry_points.txt": f"[console_scripts]\nserve = {name}:main\n",
                "RECORD": "",
            }.items():
                files.writestr(f"{name}-1.0.dist-info/{file}", text)
        file = f"{name}-1.0-py3-none-any.whl" if wheel else f"{name}-1.0.tar.gz"
        self.archives[f"/{file}"] = archive.getvalue()
        self.archives[f"/simple/{name}/"] = f'<a href="/{file}">{file}</a>'.encode()


class RegistryHandler(Handler):
    def do_HEAD(self):
        self.answer(200)

    def do_GET(self):
        registry, path = self.server, unquote(self.path)
        registry.requests.append(path)
        basic = base64.b64encode(f"me:{registry.token}".encode()).decode()
        if self.headers["Authorization"] not in (f"Bearer {registry.token}", f"Basic {basic}"):
            self.answer(401)
        elif path in registry.documents:
            self.answer(200, json.dumps(registry.documents[path]).encode())
        elif path in registry.archives:
            self.answer(200, registry.archives[path], "text/html")
        else:
            self.answer(404)


class Proxy(Service):
    """Tunnels to `service`, whatever is asked for."""

    def __init__(self, service):
        super().__init__(ProxyHandler)
        self.service = service


class ProxyHandler(Handler):
    def do_CONNECT(self):
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        with socket.create_connection(self.server.service.server_address) as onward:
            self.answer(200)
            other = {onward: self.connection, self.connection: onward}
            while ready := select.select(list(other), [], [], 10)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                other[ready[0]].sendall(data)
