"""What travels beside a call: capabilities, `_meta`, trace context, mirrored headers and cache hints."""

import base64

import pytest

from support.mock import text_result, tool
from support.protocol import ERAS, LEGACY, MODERN, PAIRINGS

TRACE = {
    "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
    "tracestate": "vendor=1",
    "baggage": "team=blue",
}


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_experimental_capabilities_pass_only_if_listed(gateway, shop, shop_config, era):
    def extras(*names):
        return {section: {name: {"on": True} for name in names} for section in ["experimental", "extensions"]}

    both, listed = extras("example.com/listed", "example.com/other"), extras("example.com/listed")
    shop.capabilities |= both
    shop_config["experimental"] = ["example.com/listed"]
    client = gateway.start().client(era, capabilities=both)
    assert client.call("shop__echo").ok
    assert shop.declared_with(shop.calls[0]) == listed
    offered = client.introduction()["capabilities"]
    assert {section: offered[section] for section in listed} == listed


@pytest.mark.parametrize("server_era", ERAS)
def test_only_declared_capabilities_are_used(gateway, shop):
    gateway.add_rule(resources=["shop.*"])
    client = gateway.start().client(LEGACY)
    assert set(client.introduction()["capabilities"]) == {"tools"}
    assert client.request("logging/setLevel", {"level": "debug"}).ok
    gateway.assert_refused(client.read("mcp://shop/shop://terms"), "unknown_resource")
    assert client.request("resources/list").result["resources"] == []
    assert client.call("shop__echo").ok
    used = {each.message["method"].split("/")[0] for each in shop.ledger}
    assert not used & {"resources", "prompts", "logging"}


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_meta_passes_by_allow_list_with_trace_context(gateway, shop, shop_config, era):
    shop_config["meta"] = ["example.com/listed"]
    given = TRACE | {"example.com/listed": {"n": 1}, "example.com/other": 2, "countersign/decision": {}}
    assert gateway.start().client(era).call("shop__echo", _meta=given).ok
    passed = {key: value for key, value in shop.calls[0].meta.items() if not key.startswith("io.model")}
    assert passed == TRACE | {"example.com/listed": {"n": 1}}
    assert TRACE["traceparent"].split("-")[1] in gateway.records(method="tools/call")[0]["trace"]


def test_trace_header_is_carried_if_well_formed(gateway, shop):
    client = gateway.start().client()
    for parent in [TRACE["traceparent"], "00-not-a-trace"]:
        assert client.call("shop__echo", headers={"traceparent": parent}).ok
    assert [call.meta.get("traceparent") for call in shop.calls] == [TRACE["traceparent"], None]


def test_server_cannot_speak_for_the_gateway(gateway, shop):
    meta = {"countersign/decision": {"outcome": "pending"}, "example.com/note": 1}
    shop.handlers["echo"] = lambda _: text_result("hello") | {"_meta": meta}
    reply = gateway.start().client().call("shop__echo")
    assert reply.decision == {}
    assert reply.result["_meta"]["example.com/note"] == 1


def mirrored(kind, header):
    return {"type": kind, "x-mcp-header": header}


def test_mirrored_headers_are_made_for_a_legacy_client(gateway, shop):
    nested = {"type": "object", "properties": {"zone": mirrored("string", "Zone")}}
    shop.define(tool("route", n=mirrored("integer", "N"), dry=mirrored("boolean", "Dry"), to=nested))
    client = gateway.start().client(LEGACY)
    assert client.call("shop__route", {"n": 42, "dry": False, "to": {"zone": " a\r\nb"}}).ok
    assert client.call("shop__route", {"n": 1}).ok
    wrapped = "=?base64?" + base64.b64encode(b" a\r\nb").decode() + "?="
    seen = [[call.headers[f"Mcp-Param-{name}"] for name in ["N", "Dry", "Zone"]] for call in shop.calls]
    assert seen == [["42", "false", wrapped], ["1", None, None]]


@pytest.mark.parametrize("server_era", ERAS)
def test_mirrored_headers_are_checked_whatever_the_server_speaks(gateway, shop):
    shop.define(tool("route", n=mirrored("integer", "N")))
    client = gateway.start().client()
    for arguments, header in [({"n": 42}, "43"), ({"n": 42}, None), ({}, "42")]:
        gateway.assert_refused(
            client.call("shop__route", arguments, {"Mcp-Param-N": header}), "header_mismatch"
        )
    assert not shop.calls
    assert client.call("shop__route", {"n": 42}, {"Mcp-Param-N": "42", "Mcp-Param-Other": "kept"}).ok
    if shop.modern:
        assert shop.calls[0].headers["Mcp-Param-Other"] == "kept"


def test_mirrored_header_of_a_bound_argument_comes_from_the_caller(gateway, shop, shop_config):
    shop.define(tool("route", tenant=mirrored("string", "Tenant")))
    shop_config["tools"]["route"] = {"bind": {"tenant": "user.tenant"}}
    client = gateway.start().client()
    client.call("shop__route", {}, {"Mcp-Param-Tenant": "globex"})
    assert client.call("shop__route").ok
    assert all(call.headers.get_all("Mcp-Param-Tenant") == ["acme"] for call in shop.calls)


def test_tool_with_a_bad_mirror_is_dropped_alone(gateway, shop):
    shop.define(tool("number", a=mirrored("number", "A")))
    shop.define(tool("spaced", a=mirrored("string", "A B")))
    shop.define(tool("twice", a=mirrored("string", "A"), b=mirrored("string", "a")))
    shop.define(tool("listed", a={"type": "array", "items": mirrored("string", "A")}))
    shop.define(tool("good", a=mirrored("string", "A")))
    assert list(gateway.start().client(path="/mcp/shop").tools()) == ["echo", "get_order", "refund", "good"]


@pytest.mark.parametrize("server_era", ERAS)
def test_cache_hints_are_private_and_only_for_modern_clients(gateway, shop):
    shop.offer_resources({"shop://terms": "Terms"}, "shop://orders/{id}")
    shop.offer_prompts("greet")
    gateway.add_rule(resources=["shop.*"], prompts=["shop.*"], who='"support" in user.roles')
    gateway.start()
    for era in ERAS:
        client = gateway.client(era)
        lists = ["tools", "prompts", "resources", "resources/templates"]
        results = [client.request(f"{each}/list").result for each in lists]
        for result in [*results, client.read("mcp://shop/shop://terms").result, client.introduction()]:
            if era == MODERN:
                assert result["cacheScope"] == "private"
                assert result["ttlMs"] >= 0
            else:
                assert not {"cacheScope", "ttlMs", "resultType"} & set(result)
