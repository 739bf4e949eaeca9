"""Origin, Host, TLS and the health endpoints."""

import http.client
import ssl

import pytest

from support.certificate import write_certificate
from support.issuer import Key
from support.protocol import ERAS


@pytest.mark.parametrize("era", ERAS)
def test_foreign_origin(gateway, shop, era):
    gateway.config["origins"] = ["https://app.example.com"]
    client = gateway.start().client(era)
    for origin in [
        "https://other.example.com",
        "null",
        "http://app.example.com",
        f"{gateway.url}.example.com",
    ]:
        gateway.assert_refused(client.call("shop__echo", headers={"Origin": origin}), "foreign_origin")
    assert not shop.calls
    for origin in [gateway.url, "https://app.example.com"]:
        assert client.call("shop__echo", headers={"Origin": origin}).ok


def test_foreign_host(gateway, shop):
    gateway.config["hosts"] = ["gateway.example.com"]
    client = gateway.start().client()
    for host in ["other.example.com", f"other.example.com:{gateway.port}", "localhost.example.com"]:
        gateway.assert_refused(client.call("shop__echo", headers={"Host": host}), "foreign_host")
    assert not shop.calls
    for host in [f"127.0.0.1:{gateway.port}", f"localhost:{gateway.port}", "gateway.example.com"]:
        assert client.call("shop__echo", headers={"Host": host}).ok


def test_health_needs_no_token(gateway):
    gateway.start()
    assert [gateway.get(path).status for path in ["/healthz", "/readyz"]] == [200, 200]
    assert gateway.stop() == 0


def test_tls(gateway, shop):
    write_certificate(gateway.folder)
    gateway.config["tls"] = {"cert": "cert.pem", "key": "key.pem"}
    gateway.url = gateway.config["public_url"] = f"https://127.0.0.1:{gateway.port}"
    gateway.tls = ssl.create_default_context(cafile=gateway.folder / "cert.pem")
    client = gateway.start().client(aud=f"{gateway.url}/mcp")
    assert client.call("shop__echo").ok

    client.url = client.url.replace("https:", "http:")
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        client.call("shop__echo")
    assert len(shop.calls) == 1


def test_check_tries_the_tls_pair(gateway):
    write_certificate(gateway.folder)
    gateway.config["tls"] = {"cert": "cert.pem", "key": "key.pem"}
    gateway.run("check")
    for key in [Key("other", "ES256").pem(), "not a key"]:
        (gateway.folder / "key.pem").write_text(key)
        assert "`tls`" in gateway.run("check", status=2).output
