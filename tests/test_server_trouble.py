"""Deadlines, and servers that are away or answer nonsense."""

import time

import pytest

from support.machine import eventually
from support.mock import TRANSPORTS, RpcError, text_result
from support.protocol import ERAS, LEGACY, MODERN


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("server_era", ERAS)
def test_deadline_ends_the_call_with_an_unknown_outcome(gateway, shop, shop_config, transport, server_era):
    shop_config["tools"]["refund"] = {"tier": "write", "timeout": "500ms"}
    shop.handlers["refund"] = shop.hang
    client = gateway.start().client()
    assert client.call("shop__echo").ok

    assert gateway.assert_failed(client.call("shop__refund"), "timeout")["outcome"] == "unknown"

    assert client.call("shop__echo").ok
    assert [call.params["name"] for call in shop.calls] == ["echo", "refund", "echo"]
    if (transport, server_era) != ("http", MODERN):
        [cancellation] = eventually(lambda: shop.received("notifications/cancelled"))
        assert cancellation.params["requestId"] == shop.calls[1].message["id"]


def test_tools_deadline_overrides_the_servers(gateway, shop, shop_config):
    def slow(_):
        time.sleep(1.5)
        return text_result("done")

    shop_config["timeout"] = "500ms"
    shop_config["tools"]["refund"] = {"timeout": "20s"}
    shop.handlers = {"echo": slow, "refund": slow}
    client = gateway.start().client()
    assert client.call("shop__refund").text == "done"
    gateway.assert_failed(client.call("shop__echo"), "timeout")


def test_server_that_is_away(gateway, shop):
    gateway.review()
    shop.stop()
    record = gateway.assert_failed(gateway.serve().client().call("shop__echo"), "server_unavailable")
    assert record["outcome"] == "not_run"


def test_dropped_connection_is_not_tried_again(gateway, shop):
    def drop(_):
        raise ConnectionResetError

    shop.handlers["refund"] = drop
    client = gateway.start().client()
    assert client.call("shop__echo").ok
    assert gateway.assert_failed(client.call("shop__refund"), "server_failed")["outcome"] == "unknown"
    assert [call.params["name"] for call in shop.calls] == ["echo", "refund"]


@pytest.mark.parametrize(
    "result", [b"<html>", b'{"content":[],"content":[]}', b"[" * 100 + b"]" * 100], ids=len
)
def test_reply_that_is_not_strict_json(gateway, shop, result):
    shop.handlers["refund"] = lambda _: result
    client = gateway.start().client()
    gateway.assert_failed(client.call("shop__refund"), "bad_reply")
    assert client.call("shop__echo").ok


def test_modern_server_may_answer_with_an_event_stream(gateway, shop):
    shop.answers_with_sse = True
    assert gateway.start().client().call("shop__echo", {"count": 1}).text == '{"count": 1}'


@pytest.mark.parametrize(
    ("server_era", "errors"),
    [
        (
            LEGACY,
            [
                (-32603, "No such order", 404),
                (-32603, "Mailer not initialized", 400),
                (-32603, "Slow down", 429),
            ],
        ),
        (MODERN, [(-32020, "From another server", 200), (-32603, "Slow down", 429)]),
    ],
    ids=ERAS[::-1],
)
def test_error_that_a_handler_wrote_counts_as_a_run(gateway, shop, shop_config, errors):
    def fail(call):
        raise RpcError(*errors[call.arguments["amount_cents"]])

    shop_config["tools"]["refund"] = {"tier": "write"}
    shop.handlers["refund"] = fail
    client = gateway.start().client()
    for number, (_, message, _) in enumerate(errors):
        reply = client.call("shop__refund", {"amount_cents": number})
        assert (reply.status, reply.error["message"]) == (200, message)
    assert len(shop.calls) == len(errors)
    assert [each["outcome"] for each in gateway.records(kind="outcome")] == ["error"] * len(errors)
    assert client.call("shop__echo").ok
