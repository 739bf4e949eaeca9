"""A confined server's way out. Every destination is a server of the test's own, on loopback."""

import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.machine import NODE, eventually
from support.prying import ACCOUNTS
from test_listener import write_certificate


@pytest.fixture
def site(request, pry):
    """Parametrize it indirectly with True for TLS."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.headers["Host"], self.path))
            self.send_response(200)
            self.send_header("Content-Length", "5")
            self.end_headers()
            self.wfile.write(b"hello")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.port = [], server.server_address[1]
        if getattr(request, "param", False):
            folder = pry.folder("tls")
            write_certificate(folder)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def get(url, headers=None):
    return (
        f"import urllib.request as u\nu.urlopen(u.Request('{url}', headers={headers or {}})).read().decode()"
    )


def tunnel(host, port):
    return f"""
        import http.client
        connection = http.client.HTTPConnection("127.0.0.1", 3128)
        connection.set_tunnel("{host}", {port})
        connection.request("GET", "/tunnelled")
        connection.getresponse().read().decode()
    """


def egress(gateway):
    records = gateway.records(kind="egress")
    return {(record["destination"], record["verdict"]) for record in records}


@pytest.mark.parametrize("account", ACCOUNTS)
def test_only_granted_names_and_ports_are_reached(pry, site):
    port = site.port
    pry.start(network=[f"localhost:{port}", "127.0.0.0/8"])
    assert pry.value(get(f"http://localhost:{port}/plain?a=1", {"Host": "other.test"})) == "hello"
    assert pry.value(tunnel("localhost", port)) == "hello"
    assert "403" in pry.error(get(f"http://127.0.0.1:{port}/"))
    assert "403" in pry.error(tunnel("localhost", pry.gateway.port))
    assert "refused" in pry.error(f"socket.create_connection(('127.0.0.1', {port}))")
    assert pry.value("socket.if_nameindex()")[0] == [1, "lo"]
    assert pry.value("open('/proc/net/route').readlines()[1:]") == []
    assert site.seen == [(f"localhost:{port}", "/plain?a=1"), (f"localhost:{port}", "/tunnelled")]
    pry.gateway.stop()
    assert egress(pry.gateway) == {
        (f"localhost:{port}", "allowed"),
        (f"127.0.0.1:{port}", "denied"),
        (f"localhost:{pry.gateway.port}", "denied"),
    }
    assert f'add "127.0.0.1:{port}" to `sandbox.network`' in pry.gateway.log


def test_a_name_with_a_private_address_needs_that_grant_too(pry, site):
    pry.start(network=[f"localhost:{site.port}"])
    assert "403" in pry.error(tunnel("localhost", site.port))
    eventually(lambda: "is not a public address (loopback); add" in pry.gateway.log)
    assert site.seen == []
    with pry.gateway.reloading():
        pry.server["sandbox"]["network"].append(f"127.0.0.1:{site.port}")
    assert pry.value(tunnel("localhost", site.port)) == "hello"


@pytest.mark.parametrize(("site", "scheme"), [(False, "http"), (True, "https")], indirect=["site"])
def test_node_python_and_curl_use_the_proxy(pry, site, scheme):
    url, tls = f"{scheme}://127.0.0.1:{site.port}", pry.folder("tls")
    if scheme == "https":
        trusting = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CURL_CA_BUNDLE"]
        pry.server["env"] = dict.fromkeys(trusting, tls / "cert.pem")
    pry.start(network=[f"127.0.0.1:{site.port}"], read=[NODE.resolve().parents[1], tls])
    commands = [
        ["/usr/bin/python3", "-c", f"import urllib.request as u; print(u.urlopen('{url}').read().decode())"],
        [str(NODE.resolve()), "-e", f"fetch('{url}/fetch').then(r => r.text()).then(console.log)"],
        [str(NODE.resolve()), "-e", f"{scheme}.get('{url}/http', r => r.pipe(process.stdout))"],
        *([["curl", "--silent", f"{url}/curl"]] if shutil.which("curl", path="/usr/bin") else []),
    ]
    for command in commands:
        output = pry.value(f"subprocess.run({command}, text=True, stdout=-1, stderr=-2).stdout")
        assert output.strip() == "hello"
    assert len(site.seen) == len(commands)


def test_a_flood_is_counted_and_does_not_hide_what_was_allowed(pry, site):
    pry.start(network=[f"127.0.0.1:{site.port}"])
    pry.value("""
        for number in range(500):
            with socket.create_connection(("127.0.0.1", 3128)) as proxy:
                proxy.sendall(b"CONNECT name-%d.invalid:443 HTTP/1.1\\r\\n\\r\\n" % number)
                assert b" 403 " in proxy.recv(100)
        None
    """)
    assert pry.value(tunnel("127.0.0.1", site.port)) == "hello"
    pry.gateway.stop()
    denied = pry.gateway.records(kind="egress", verdict="denied")
    assert sum(record["count"] for record in denied) == 500
    assert len(denied) < 200
    [allowed] = pry.gateway.records(kind="egress", verdict="allowed")
    assert (allowed["server"], allowed["destination"]) == ("pry", f"127.0.0.1:{site.port}")
    assert allowed["caller"]["subject"]


def test_connections_beyond_the_limit_wait(pry, site):
    pry.start(network=[f"127.0.0.1:{site.port}"])
    pry.value("held = [socket.create_connection(('127.0.0.1', 3128)) for _ in range(64)]\nNone")
    asking = f"socket.setdefaulttimeout(0.3)\n{get(f'http://127.0.0.1:{site.port}/')}"
    assert "timed out" in pry.error(asking)
    pry.value("held.clear(), socket.setdefaulttimeout(None)")
    assert pry.value(tunnel("127.0.0.1", site.port)) == "hello"


@pytest.mark.parametrize("network", [[], ["example.invalid"]])
def test_only_a_server_with_network_is_outbound_by_default(pry, network):
    del pry.server["outbound"]
    pry.gateway.add_rule("deny", tools=["pry.run"], when="tool.outbound")
    reply = pry.start(network=network).call("1")
    assert reply.ok == (not network), reply
