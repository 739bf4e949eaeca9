"""Reading a request: JSON, headers that mirror the body, sessions, and the limits."""

import base64
import json

import pytest

from support.mock import tool
from support.protocol import ERAS, LEGACY

MIB = 1024 * 1024


@pytest.mark.parametrize(
    "headers",
    [
        {"Mcp-Name": "shop__get_order"},
        {"Mcp-Name": "SHOP__ECHO"},
        {"Mcp-Name": None},
        {"Mcp-Method": "tools/list"},
        {"Mcp-Method": None},
        {"MCP-Protocol-Version": LEGACY},
        {"MCP-Protocol-Version": None},
    ],
    ids=str,
)
def test_header_unlike_the_body(gateway, shop, headers):
    client = gateway.start().client()
    gateway.assert_refused(client.call("shop__echo", headers=headers), "header_mismatch")
    assert not shop.calls
    assert client.call("shop__echo").ok


def test_mirrored_argument(gateway, shop):
    shop.define(tool("route", region={"type": "string", "x-mcp-header": "Region"}))
    client = gateway.start().client()
    for value in ["us", None]:
        reply = client.call("shop__route", {"region": "Zürich"}, {"Mcp-Param-Region": value})
        gateway.assert_refused(reply, "header_mismatch")
    assert not shop.calls

    wrapped = f"=?base64?{base64.b64encode('Zürich'.encode()).decode()}?="
    assert client.call("shop__route", {"region": "Zürich"}, {"Mcp-Param-Region": wrapped}).ok
    assert shop.calls[0].headers.get_all("Mcp-Param-Region") == [wrapped]
    assert shop.calls[0].headers.get_all("Mcp-Name") == ["route"]


def test_unsupported_version(gateway, shop):
    reply = gateway.start().client("2099-01-01").call("shop__echo")
    gateway.assert_refused(reply, "unsupported_version")
    assert reply.error["data"]["requested"] == "2099-01-01"
    assert not shop.calls
    assert gateway.client(max(reply.error["data"]["supported"])).call("shop__echo").ok


def nested(depth):
    return b'{"data":%b1%b}' % (b"[" * depth, b"]" * depth)


def many(nodes):
    return b'{"data":[%b0]}' % (b"0," * nodes)


def sized(length):
    return b'{"text":"%b"}' % (b"x" * length)


# What is refused, why, and its twin that passes.
ARGUMENTS = {
    "duplicate": (b'{"count":1,"count":2}', "duplicate_key", b'{"count":2}'),
    "escaped duplicate": (b'{"count":1,"\\u0063ount":2}', "duplicate_key", b'{"\\u0063ount":2}'),
    "nested duplicate": (b'{"data":[{"a":1,"a":2}]}', "duplicate_key", b'{"data":[{"a":1},{"a":2}]}'),
    "duplicate name": (b'{},"name":"shop__refund"', "duplicate_key", b"{}"),
    "not UTF-8": (b'{"text":"\xe9"}', "bad_json", '{"text":"é"}'.encode()),
    "trailing comma": (b'{"count":1,}', "bad_json", b'{"count":1}'),
    "NaN": (b'{"data":NaN}', "bad_json", b'{"data":"NaN"}'),
    "deep": (nested(70), "too_deep", nested(55)),
    "very deep": (nested(200_000), "too_deep", nested(1)),
    "many nodes": (many(1_000_000), "too_many_nodes", many(100_000)),
}


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("case", ARGUMENTS)
def test_json_is_strict_and_bounded(gateway, shop, case, era):
    bad, reason, good = ARGUMENTS[case]
    client = gateway.start().client(era)
    gateway.assert_refused(client.call("shop__echo", bad), reason)
    assert not shop.calls
    assert client.call("shop__echo", good).ok
    assert [call.arguments for call in shop.calls] == [json.loads(good)]


@pytest.mark.parametrize("chunked", [False, True])
def test_size_limit(gateway, shop, chunked):
    client = gateway.start().client()
    body = client.encode("tools/call", {"name": "shop__echo", "arguments": {"text": "x" * 16 * MIB}})
    reply = client.post(iter([body]) if chunked else body, client.headers("tools/call", "shop__echo"))
    gateway.assert_refused(reply, "too_large")
    assert "16 MiB" in reply.error["message"]
    assert not shop.calls


def test_message_just_under_the_size_limit(gateway, shop):
    shop.handlers["echo"] = lambda _: {"content": []}
    assert gateway.start().client().call("shop__echo", sized(16 * MIB - 1024)).ok
    assert len(shop.calls[0].arguments["text"]) == 16 * MIB - 1024


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        pytest.param(lambda body: b"", "bad_json", id="empty"),
        pytest.param(lambda body: body + body, "bad_json", id="two messages"),
        pytest.param(lambda body: b"[%b]" % body, "bad_request", id="batch"),
        pytest.param(lambda body: body.replace(b'"2.0"', b'"1.0"'), "bad_request", id="version"),
        pytest.param(lambda body: body.replace(b'"id": 1', b'"id": {}'), "bad_request", id="id"),
    ],
)
def test_bad_envelope(gateway, shop, spoil, reason):
    client = gateway.start().client()
    body = client.encode("tools/call", {"name": "shop__echo"})
    headers = client.headers("tools/call", "shop__echo")
    gateway.assert_refused(client.post(spoil(body), headers), reason)
    assert not shop.calls
    assert client.post(body, headers).ok


def test_unknown_method_is_not_forwarded(gateway, shop):
    reply = gateway.start().client().request("shop/empty")
    assert (reply.status, reply.error["code"]) == (404, -32601)
    assert not shop.received("shop/empty")


def test_session_gives_another_caller_nothing(gateway, shop):
    gateway.config["rules"][0]["who"] = 'user.id == "alice"'
    alice = gateway.start().client(LEGACY)
    bob = gateway.client(LEGACY, sub="bob")
    bob.session = alice.session
    assert not bob.call("shop__echo").ok
    assert not shop.calls
    assert alice.call("shop__echo").ok


def test_legacy_call_without_a_session(gateway):
    client = gateway.start().client(LEGACY)
    client.session = None
    assert client.call("shop__echo").ok
