"""URLs that a peer supplies. Every address here is on loopback."""

import json

import pytest

from support.machine import eventually
from support.receiver import Receiver


@pytest.fixture
def sites():
    made = Receiver(), Receiver()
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


def test_private_addresses_are_checked(gateway):
    gateway.config["private_addresses"] = ["10.20.0.0/16", "fd12:3456::7"]
    gateway.review()
    gateway.run("check")
    gateway.config["private_addresses"] = ["10.20.0.1/16", "keys.internal"]
    said = gateway.run("check", status=2).output
    assert "or all of 10.20.0.0/16" in said
    assert "must be an IP address or a range" in said
