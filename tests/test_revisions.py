"""Every revision of a client with every revision of a server, and finding out which it is."""

import json

import pytest

from support.machine import eventually
from support.mock import TRANSPORTS, RpcError, tool
from support.protocol import ERAS, LEGACY, MODERN, REVISIONS, VERSION_KEY

SERVERS = [
    ("2024-11-05", "sse"),
    ("2024-11-05", "stdio"),
    *((revision, transport) for revision in REVISIONS[1:] for transport in TRANSPORTS),
]


@pytest.mark.parametrize(("server_era", "transport"), SERVERS)
def test_every_pairing(gateway, shop, server_era):
    shop.offer_resources({"shop://terms": "Terms"})
    shop.offer_prompts("greet")
    gateway.add_rule(resources=["shop.*"], prompts=["shop.*"])
    gateway.start()
    for count, era in enumerate(REVISIONS):
        client = gateway.client(era)
        assert list(client.tools()) == ["shop__echo", "shop__get_order", "shop__refund"]
        called = client.call("shop__echo", {"count": count})
        read = client.read("mcp://shop/shop://terms")
        prompt = client.request("prompts/get", {"name": "shop__greet"})
        assert json.loads(called.text) == {"count": count}
        assert read.result["contents"][0]["text"] == "Terms"
        assert prompt.result["messages"]
        for reply in [called, read, prompt]:
            assert reply.result.get("resultType") == ("complete" if era == MODERN else None)
        missing = client.read("mcp://shop/shop://nothing").error
        assert missing["code"] == (-32602 if era == MODERN else -32002)
    assert [each["protocol"] for each in gateway.records(method="tools/call")] == REVISIONS
    assert len(shop.calls) == len(REVISIONS)
    for call in shop.calls:
        assert any(key.startswith("io.modelcontextprotocol/") for key in call.meta) == shop.modern
        if call.headers and server_era >= "2025-06-18":
            assert call.headers["MCP-Protocol-Version"] == server_era


@pytest.mark.parametrize("era", REVISIONS)
def test_content_is_put_into_words_for_revisions_that_lack_it(gateway, shop, era):
    audio = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    link = {"type": "resource_link", "uri": "shop://terms", "name": "Terms"}
    shop.offer_resources({})
    shop.handlers["echo"] = lambda _: {"content": [audio, link]}
    gateway.add_rule(resources=["shop.*"])
    heard, linked = gateway.start().client(era, "/mcp/shop").call("echo").result["content"]
    assert heard == audio if era >= "2025-03-26" else heard["type"] == "text"
    assert linked == link if era >= "2025-06-18" else "shop://terms" in linked["text"]


def test_output_that_is_no_object_becomes_text_for_legacy_clients(gateway, shop):
    shop.tools["echo"]["outputSchema"] = {"type": "array", "items": {"type": "integer"}}
    shop.handlers["echo"] = lambda _: {"content": [], "structuredContent": [1, 2]}
    modern, legacy = gateway.start().client(), gateway.client(LEGACY)
    assert "outputSchema" in modern.tools()["shop__echo"]
    assert modern.call("shop__echo").result["structuredContent"] == [1, 2]
    assert "outputSchema" not in legacy.tools()["shop__echo"]
    reply = legacy.call("shop__echo")
    assert "structuredContent" not in reply.result
    assert json.loads(reply.text) == [1, 2]


def batch(client, *calls):
    members = [client.encode("tools/call", {"name": name, "arguments": given}) for name, given in calls]
    return client.post(b"[%b]" % b",".join(members), client.headers("tools/call", calls[0][0]))


def test_each_member_of_a_batch_is_decided(gateway, shop):
    gateway.add_rule("deny", tools=["shop.refund"])
    client = gateway.start().client("2025-03-26")
    reply = batch(client, ("shop__echo", {"count": 1}), ("shop__refund", {}), ("shop__none", {}))
    echoed, denied, unknown = sorted(reply.message, key=lambda each: each["id"])
    assert echoed["result"]["content"][0]["text"] == '{"count": 1}'
    assert denied["result"]["isError"] is True
    assert unknown["error"]["code"] == -32602
    assert [call.params["name"] for call in shop.calls] == ["echo"]
    assert len(gateway.records(method="tools/call")) == 3
    notices = b'[{"jsonrpc":"2.0","method":"notifications/initialized"}]'
    assert client.post(notices, client.headers(None)).status == 202
    assert client.post(b"[]", client.headers(None)).status == 400


def test_later_revisions_have_no_batches(gateway, shop):
    gateway.start()
    for era in ["2025-06-18", LEGACY, MODERN]:
        assert batch(gateway.client(era), ("shop__echo", {})).status == 400
    assert not shop.calls
    assert batch(gateway.client("2025-03-26"), ("shop__echo", {})).status == 200


def test_client_with_an_unknown_version(gateway, shop):
    client = gateway.start().client(LEGACY)
    refused = client.call("shop__echo", headers={"MCP-Protocol-Version": "1999-01-01"})
    gateway.assert_refused(refused, "unsupported_version")
    assert not shop.calls
    params = {
        "protocolVersion": "1999-01-01",
        "capabilities": {},
        "clientInfo": {"name": "old", "version": "1"},
    }
    assert client.request("initialize", params).result["protocolVersion"] == LEGACY
    assert client.call("shop__echo").ok


def test_version_header_unlike_the_body(gateway, shop):
    client = gateway.start().client()
    gateway.assert_refused(
        client.call("shop__echo", headers={"MCP-Protocol-Version": LEGACY}), "header_mismatch"
    )
    assert not shop.calls
    assert client.call("shop__echo").ok


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("server_era", [LEGACY])
def test_server_with_an_unknown_version(gateway, shop):
    gateway.review()
    shop.era = "1999-01-01"
    assert "1999-01-01" in gateway.run("review", "--accept-all", status=1).output
    client = gateway.serve().client()
    assert gateway.assert_failed(client.call("shop__echo"), "server_unavailable")["outcome"] == "not_run"
    assert not shop.calls
    shop.era = LEGACY
    eventually(lambda: client.call("shop__echo").ok, interval=0.1)


def test_methods_of_the_other_era(gateway):
    modern, legacy = gateway.start().client(), gateway.client(LEGACY)
    for method, params in [("ping", {}), ("logging/setLevel", {"level": "info"})]:
        reply = modern.request(method, params)
        assert (reply.status, reply.error["code"]) == (404, -32601)
        assert legacy.request(method, params).result == {}


@pytest.mark.parametrize("transport", ["stdio"])
@pytest.mark.parametrize("server_era", [LEGACY])
@pytest.mark.parametrize("reaction", ["exits", "stays silent", -32601, -32602])
def test_old_server_that_cannot_bear_the_probe(gateway, shop, shop_config, reaction):
    def refuse(_):
        raise RpcError(reaction)

    gateway.review()
    shop.methods["server/discover"] = {"exits": shop.die, "stays silent": shop.hang}.get(reaction, refuse)
    shop.ledger.clear()
    gateway.serve()
    assert gateway.client().call("shop__echo").ok
    own = [each.message.get("method") for each in shop.ledger if each.pid == shop.calls[0].pid]
    assert own.index("initialize") < own.index("tools/list") < own.index("tools/call")

    assert gateway.client(sub="bob").call("shop__echo").ok
    if reaction in ("exits", "stays silent"):
        assert len(shop.received("server/discover")) == 1


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_modern_server_is_never_initialized(gateway, shop):
    gateway.start()
    assert all(gateway.client(era).call("shop__echo").ok for era in ERAS)
    assert not shop.received("initialize")


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("server_era", [LEGACY])
@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_probe_can_be_turned_off(gateway, shop, shop_config, protocol):
    shop_config["protocol"] = protocol
    assert gateway.start().client().call("shop__echo").ok
    assert bool(shop.received("server/discover")) == (protocol == "auto")


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(("server_era", "next_era"), [(LEGACY, MODERN), (MODERN, LEGACY)])
def test_server_changes_era_across_a_restart(gateway, shop, next_era):
    def restart(call):
        shop.era = next_era
        shop.sessions.clear()
        for listener in shop.listeners:
            if listener.peer is not call.peer and not listener.peer.has_left():
                listener.peer.hang_up()
        return shop.die(call)

    shop.define(tool("restart"))
    shop.handlers["restart"] = restart
    client = gateway.start().client()
    assert client.call("shop__echo").ok
    gateway.assert_failed(client.call("shop__restart"), "server_failed")
    eventually(lambda: client.call("shop__echo").ok, interval=0.1)
    assert (VERSION_KEY in shop.calls[-1].meta) == (next_era == MODERN)
