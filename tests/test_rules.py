"""Rules, tiers, and what each caller is shown."""

import pytest

from support.protocol import ERAS


def add_rule(gateway, name, then, tools=("shop.refund",), **conditions):
    gateway.config["rules"].append({"name": name, "tools": tools, "then": then} | conditions)


def test_nothing_is_granted_without_an_allow_rule(gateway, shop):
    gateway.config["rules"] = []
    add_rule(gateway, "unattended", "waive")
    client = gateway.start().client()
    assert client.tools() == {}
    gateway.assert_refused(client.call("shop__refund"), "unknown_tool")
    assert not shop.calls
    with gateway.reloading():
        add_rule(gateway, "refunds", "allow")
    assert client.call("shop__refund").ok


@pytest.mark.parametrize("era", ERAS)
def test_each_caller_sees_and_calls_only_their_tools(gateway, shop, era):
    gateway.config["rules"] = []
    add_rule(gateway, "support", "allow", ["shop.get_*", "shop.echo"], who='"support" in user.roles')
    add_rule(gateway, "finance", "allow", who='"finance" in user.roles')
    gateway.start()
    support, finance = gateway.client(era), gateway.client(era, sub="fay", roles=["finance"])
    assert list(support.tools()) == ["shop__echo", "shop__get_order"]
    assert list(finance.tools()) == ["shop__refund"]
    assert gateway.client(era, roles=None).tools() == {}
    gateway.assert_refused(support.call("shop__refund"), "unknown_tool")
    gateway.assert_refused(gateway.client(era, "/mcp/shop").call("refund"), "unknown_tool")
    assert not shop.calls
    assert finance.call("shop__refund").ok


def test_filtered_list_is_not_for_shared_caches(gateway):
    assert gateway.start().client().request("tools/list").result["cacheScope"] == "private"


def test_ungranted_tool_looks_like_one_that_does_not_exist(gateway, shop_config):
    gateway.config["rules"][0]["tools"] = ["shop.echo"]
    shop_config["tools"]["refund"] = {"scopes": ["refunds.write"]}
    client = gateway.start().client()
    ungranted, unknown = client.call("shop__refund", {"bad": 1}), client.call("shop__nofund", {"bad": 1})
    assert ungranted.error["message"].replace("refund", "nofund") == unknown.error["message"]
    assert ungranted.decision | {"call": ""} == unknown.decision | {"call": ""}
    details = {gateway.assert_refused(reply, "unknown_tool")["detail"] for reply in [ungranted, unknown]}
    assert len(details) == 2


@pytest.mark.parametrize("order", [1, -1])
def test_deny_beats_allow_in_any_order(gateway, shop, order):
    add_rule(gateway, "small-refunds", "deny", when="args.amount_cents + 1 > 501")
    gateway.config["rules"] = gateway.config["rules"][::order]
    gateway.start()
    for path, name in [("/mcp", "shop__refund"), ("/mcp/shop", "refund")]:
        reply = gateway.client(path=path).call(name, {"amount_cents": 501})
        assert "small-refunds" in gateway.assert_refused(reply, "denied_by_rule")["rules"]
        assert reply.decision["rule"] == "small-refunds"
    assert not shop.calls
    assert gateway.client().call("shop__refund", {"amount_cents": 500}).ok


@pytest.mark.parametrize("era", ERAS)
def test_another_tenants_id(gateway, shop, era):
    gateway.config["rules"] = []
    add_rule(gateway, "own-tenant", "allow", ["shop.get_order"], when="args.tenant_id == user.tenant")
    client = gateway.start().client(era)
    gateway.assert_refused(
        client.call("shop__get_order", {"order_id": "1", "tenant_id": "globex"}), "not_allowed"
    )
    assert not shop.calls
    assert client.call("shop__get_order", {"order_id": "1", "tenant_id": "acme"}).ok


def test_rule_tells_big_integers_apart(gateway, shop):
    add_rule(gateway, "not-that-one", "deny", when="args.amount_cents == 9007199254740993")
    client = gateway.start().client()
    gateway.assert_refused(client.call("shop__refund", {"amount_cents": 9007199254740993}), "denied_by_rule")
    assert not shop.calls
    assert client.call("shop__refund", {"amount_cents": 9007199254740992}).ok


@pytest.mark.parametrize("then", ["deny", "allow", "waive"])
def test_rule_that_errors_denies(gateway, shop, then):
    add_rule(gateway, "fragile", then, when="100 / args.amount_cents > 50")
    client = gateway.start().client()
    for arguments in [{"amount_cents": 0}, {}]:
        reply = client.call("shop__refund", arguments)
        gateway.assert_refused(reply, "rule_error")
        assert reply.decision["rule"] == "fragile"
    assert not shop.calls
    assert client.call("shop__refund", {"amount_cents": 10}).ok


def test_error_in_who_denies(gateway, shop):
    add_rule(gateway, "no-interns", "deny", who='user.claims.grade == "intern"')
    gateway.assert_refused(gateway.start().client().call("shop__refund"), "rule_error")
    assert not shop.calls
    assert gateway.client(grade="senior").call("shop__refund").ok


@pytest.mark.parametrize("era", ERAS)
def test_tool_without_a_tier_is_not_exposed(gateway, shop, shop_config, era):
    shop_config |= {"trust": "untrusted", "tools": {"echo": {"tier": "read"}}}
    client = gateway.start().client(era)
    assert list(client.tools()) == ["shop__echo"]
    assert "tier" in gateway.assert_refused(client.call("shop__refund"), "unknown_tool")["detail"]
    assert not shop.calls
    with gateway.reloading():
        shop_config["tools"]["refund"] = {"tier": "write"}
    assert client.call("shop__refund").ok


@pytest.mark.parametrize("tier", ["send", "delete", "deploy"])
def test_high_tier_needs_a_person_unless_waived(gateway, shop, shop_config, tier):
    shop_config["tools"]["refund"] = {"tier": tier}
    add_rule(gateway, "small-refunds", "waive", when="args.amount_cents <= 500")
    client = gateway.start().client()
    assert client.call("shop__refund", {"amount_cents": 501}).decision["outcome"] == "pending"
    assert not shop.calls
    assert client.call("shop__refund", {"amount_cents": 500}).ok


@pytest.mark.parametrize("then", ["confirm", "approve"])
def test_waiver_does_not_lift_a_rules_hold(gateway, shop, then):
    add_rule(gateway, "large-refunds", then, when="args.amount_cents > 500")
    add_rule(gateway, "unattended", "waive")
    client = gateway.start().client()
    assert client.call("shop__refund", {"amount_cents": 501}).decision["outcome"] == "pending"
    assert not shop.calls
    assert client.call("shop__refund", {"amount_cents": 500}).ok
