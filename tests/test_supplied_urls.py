"""URLs that a peer supplies. Every address here is on loopback."""

import json
import ssl

import pytest

from support.certificate import write_certificate
from support.machine import eventually
from support.receiver import Receiver


@pytest.fixture(params=["http", "https"])
def sites(request, gateway):
    write_certificate(gateway.folder)
    gateway.env["SSL_CERT_FILE"] = str(gateway.folder / "cert.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(gateway.folder / "cert.pem", gateway.folder / "key.pem")
    made = [Receiver(tls if request.param == "https" else None) for _ in range(2)]
    yield made
    for site in made:
        site.stop()


def trust(gateway, provider, keys):
    """Makes `provider` an issuer, whose metadata says that its keys are at `keys`."""
    issuer = gateway.issuer.url = provider.url
    gateway.config["identity"]["issuers"] = [{"issuer": issuer}]
    provider.answer = lambda _: (200, {}, {"issuer": issuer, "jwks_uri": f"{keys.url}/keys"})
    keys.answer = lambda _: (200, {}, json.loads(gateway.issuer.jwks_file.read_text()))


def test_loopback_provider_may_keep_its_keys_on_another_port(gateway, sites):
    provider, keys = sites
    trust(gateway, provider, keys)
    assert gateway.start().client().call("shop__echo").ok
    assert keys.received("/keys")


def test_redirect_is_not_followed(gateway, shop, sites):
    provider, keys = sites
    trust(gateway, provider, keys)
    provider.answer = lambda _: (307, {"Location": f"{keys.url}/keys"}, None)
    assert not gateway.start().client().call("shop__echo").ok
    eventually(lambda: "redirects are not followed" in gateway.log)
    assert not keys.requests + shop.calls


@pytest.mark.parametrize(("transport", "server_era"), [("sse", "2024-11-05")])
def test_event_stream_cannot_name_an_endpoint_elsewhere(gateway, shop, mock_server):
    other = mock_server([])
    shop.endpoint_origin = other.connection["url"].removesuffix("/mcp")
    gateway.run("review", "--accept-all", status=1)
    assert not other.ledger
    shop.endpoint_origin = shop.connection["url"].removesuffix("/sse")
    assert gateway.start().client().call("shop__echo").ok


def test_private_addresses_are_checked(gateway):
    gateway.config["private_addresses"] = ["10.20.0.0/16", "fd12:3456::7"]
    gateway.review()
    gateway.run("check")
    gateway.config["private_addresses"] = ["10.20.0.1/16", "keys.internal"]
    said = gateway.run("check", status=2).output
    assert "or all of 10.20.0.0/16" in said
    assert "must be an IP address or a range" in said
