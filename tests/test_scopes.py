"""Scopes, their hierarchy, and scopes that name an object."""

import re

import pytest

from support.protocol import ERAS


def asked_scopes(reply):
    challenge = reply.headers["WWW-Authenticate"]
    assert 'error="insufficient_scope"' in challenge
    assert "resource_metadata=" in challenge
    return set(re.search(r'\bscope="([^"]*)"', challenge)[1].split())


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("held", [None, "shop", "shop refunds", "shop refunds.writer", "shop REFUNDS.WRITE"])
def test_missing_scope_names_all_that_are_needed(gateway, shop, shop_config, era, held):
    shop_config["tools"]["*"]["scopes"] = ["shop"]
    shop_config["tools"]["refund"] = {"scopes": ["refunds.write"]}
    reply = gateway.start().client(era, scope=held).call("shop__refund")
    gateway.assert_refused(reply, "missing_scope")
    assert asked_scopes(reply) == {"shop", "refunds.write"}
    assert not shop.calls
    assert gateway.client(era, scope="refunds.write shop").call("shop__refund").ok


def test_scope_implies_those_below_it(gateway, shop, shop_config):
    gateway.config["identity"]["scopes"] = {"admin": ["write"], "write": ["read"]}
    shop_config["tools"] |= {"get_order": {"scopes": ["read"]}, "refund": {"scopes": ["write"]}}
    gateway.assert_refused(gateway.start().client(scope="read").call("shop__refund"), "missing_scope")
    assert not shop.calls
    assert gateway.client(scope="admin").call("shop__refund").ok
    assert gateway.client(scope="admin").call("shop__get_order", {"order_id": "1"}).ok


def test_scope_that_names_the_object(gateway, shop, shop_config):
    shop_config["tools"]["refund"] = {"scopes": ["refund:{args.order_id}"]}
    client = gateway.start().client(scope="refund:A1")
    for order in ["A2", "A10", "A"]:
        reply = client.call("shop__refund", {"order_id": order})
        gateway.assert_refused(reply, "missing_scope")
        assert asked_scopes(reply) == {f"refund:{order}"}
    assert not client.call("shop__refund", {}).ok
    assert not shop.calls
    assert client.call("shop__refund", {"order_id": "A1"}).ok


@pytest.mark.parametrize("order", ["A1 admin", 'A1", scope="admin', "A1\r\nX-Added: admin"])
def test_object_name_stays_text_in_the_challenge(gateway, shop, shop_config, order):
    shop_config["tools"]["refund"] = {"scopes": ["refund:{args.order_id}"]}
    reply = gateway.start().client(scope="refund:A1 admin").call("shop__refund", {"order_id": order})
    assert reply.decision["outcome"] == "denied"
    assert not re.search(r'[ "]admin', reply.headers.get("WWW-Authenticate", ""))
    assert "X-Added" not in reply.headers
    assert not shop.calls


def test_number_in_a_scope_is_not_rounded(gateway, shop, shop_config):
    shop_config["tools"]["echo"] = {"scopes": ["account:{args.count}"]}
    client = gateway.start().client(scope="account:9007199254740992")
    for count in [b"9007199254740993", b"9007199254740993.0"]:
        reply = client.call("shop__echo", b'{"count":%b}' % count)
        assert asked_scopes(reply) == {"account:9007199254740993"}
    assert not shop.calls
    assert client.call("shop__echo", b'{"count":9007199254740992.0}').ok
