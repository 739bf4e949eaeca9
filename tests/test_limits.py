"""Cumulative limits are exact: under races, over time and across restarts."""

import time
from functools import partial

import pytest
import yaml

from support.holds import (
    PER_ORDER,
    Person,
    add_limit,
    all_holds,
    at_once,
    held,
    hold_refunds,
    look_up_orders,
    reason,
    refund,
    refunds,
)
from support.machine import eventually
from support.mock import text_result, tool

EXAMPLE = """
shop:
  owner: payments
  data: confidential
  trust: trusted
  outbound: false
  timeout: 30s
  tools:
    "*": { bind: { tenant_id: user.tenant } }
    get_order: { tier: read }
    read_ticket: { tier: read, trust: untrusted }
    refund:
      tier: send
      scopes: [refunds.write]
      schema: { properties: { amount_cents: { maximum: 50000 } } }
      facts:
        order: { tool: get_order, args: { order_id: args.order_id } }
      summary: "Refund {args.amount_cents} cents of order {facts.order.id}"
rules:
  - { name: support, tools: [shop.*, files.read_*], who: '"support" in user.roles', then: allow }
  - { name: own-orders, tools: [shop.refund], when: facts.order.tenant != user.tenant, then: deny }
  - { name: unattended-refunds, tools: [shop.refund], then: waive }
limits:
  - name: finance-above-20-dollars
    tools: [shop.refund]
    per: [user.tenant, facts.order.id]
    sum: args.amount_cents
    max: 2000
    then: approve
    by: finance
  - name: within-capture
    tools: [shop.refund]
    per: [user.tenant, facts.order.id]
    sum: args.amount_cents
    max: facts.order.captured_cents
  - { name: daily, tools: [shop.refund], per: [user.tenant], sum: args.amount_cents, max: 500000, window: 1d }
holds: { expire: 30m, wait: 20s }
"""


@pytest.fixture
def agent(gateway, shop):
    """A support agent at the example shop."""
    look_up_orders(gateway, shop)
    shop.define(tool("read_ticket", ticket_id="string", tenant_id="string"))
    shop.define(tool("refund", order_id="string", amount_cents="integer", tenant_id="string"))
    del shop.tools["echo"]
    example = yaml.safe_load(EXAMPLE)
    gateway.config |= {"servers": {"shop": shop.connection | example.pop("shop")}} | example
    return gateway.start().client(scope="refunds.write")


@pytest.fixture
def total(gateway, shop_config):
    shop_config["tools"]["refund"] = {"tier": "write"}
    return add_limit(gateway, "total", sum="args.amount_cents", max=100)


def test_the_example_shop(gateway, shop, agent):
    assert refund(agent, 1500).ok
    assert refund(agent, 100, "G-1").decision["rule"] == "own-orders"
    assert reason(refund(agent, 50001)) == "invalid_arguments"
    beyond = refund(agent, 18501)
    assert gateway.assert_refused(beyond, "over_limit")["rules"] == ["within-capture"]
    assert "20000" not in beyond.text

    hold = held(refund(agent, 18400))
    assert all_holds(gateway)[hold]["summary"] == "Refund 18400 cents of order A-1"
    assert Person(gateway, "fiona", "finance").approve(hold)
    assert refund(agent, 18400).ok
    assert shop.calls[-1].arguments == {"order_id": "A-1", "amount_cents": 18400, "tenant_id": "acme"}
    assert reason(refund(agent, 101)) == "over_limit"
    assert refunds(shop) == [1500, 18400]


def test_splitting_a_refund_does_not_avoid_finance(gateway, shop, agent):
    assert [refund(agent, cents).ok for cents in [700, 701, 599]] == [True] * 3
    colleague = gateway.client(sub="bob", client_id="other", scope="refunds.write")
    for reply in [refund(agent, 1), refund(colleague, 2), refund(agent, 3, "a-1")]:
        assert (reason(reply), reply.decision["rule"]) == ("needs_person", "finance-above-20-dollars")
    assert refund(agent, 4, "A-2").ok
    assert refunds(shop) == [700, 701, 599, 4]


def test_two_hundred_racing_refunds_stop_at_the_captured_amount(gateway, shop, agent):
    agents = [gateway.client(sub=f"agent-{number}", scope="refunds.write") for number in range(200)]
    replies = at_once([partial(refund, each, 30, "A-2") for each in agents])
    assert sum(reply.ok for reply in replies) == 33
    assert {reason(reply) for reply in replies if not reply.ok} == {"over_limit"}
    assert refunds(shop) == [30] * 33
    assert (reason(refund(agent, 11, "A-2")), refund(agent, 10, "A-2").ok) == ("over_limit", True)


def test_racing_approvals_stop_at_the_captured_amount(gateway, shop, agent):
    holds = [held(refund(agent, 6000 + extra)) for extra in range(10)]
    fiona = Person(gateway, "fiona", "finance")
    assert all(at_once([partial(fiona.approve, hold) for hold in holds]))
    ended = ["done"] * 3 + ["refused"] * 7
    eventually(lambda: sorted(hold["state"] for hold in all_holds(gateway).values()) == ended)
    assert len(refunds(shop)) == 3


def test_a_hold_reserves_nothing_and_a_limit_can_be_its_new_reason(gateway, shop):
    hold_refunds(gateway, shop)
    look_up_orders(gateway, shop)
    add_limit(gateway, "finance", **PER_ORDER, max=100, then="approve", by="finance")
    client = gateway.start().client()
    first, second, alice = held(refund(client, 60)), held(refund(client, 61)), Person(gateway, "alice")
    alice.run(first)
    assert alice.approve(second)
    eventually(lambda: refund(client, 61).decision.get("rule") == "finance")
    assert refunds(shop) == [60]
    Person(gateway, "fiona", "finance").run(second)
    assert refunds(shop) == [60, 61]


def test_without_a_sum_calls_are_counted_apart_by_per(gateway, shop):
    add_limit(gateway, "twice", per=["user.tenant"], max=2)
    acme, globex = gateway.start().client(), gateway.client(tenant="globex")
    assert [refund(each).ok for each in [acme, acme, acme, globex]] == [True, True, False, True]
    assert reason(refund(gateway.client(tenant=None))) == "rule_error"
    assert len(shop.calls) == 3


def test_only_whole_amounts_that_are_not_negative(gateway, shop, total):
    shop.define(tool("refund", order_id="string", amount_cents={}))
    client = gateway.start().client()
    assert refund(client, 60).ok
    for amount in [-1, 0.5, "1", None, [1], 2**63 - 1, 2**63, 2**64, -(2**63), 1e30]:
        assert refund(client, amount).decision["outcome"] == "denied", amount
    assert client.call("shop__refund", {}).decision["outcome"] == "denied"
    assert (reason(refund(client, 41)), refund(client, 40).ok) == ("over_limit", True)
    assert refunds(shop) == [60, 40]


def test_a_window_rolls(gateway, shop, total):
    total["window"] = "2s"
    client = gateway.start().client()
    began = time.monotonic()
    assert refund(client, 60).ok
    time.sleep(1.5)
    assert refund(client, 40).ok
    eventually(lambda: refund(client, 60).ok, interval=0.05)
    assert time.monotonic() - began >= 2
    assert reason(refund(client, 1)) == "over_limit"
    with gateway.reloading():
        total |= {"window": "1h", "max": 161}
    assert (reason(refund(client, 2)), refund(client, 1).ok) == ("over_limit", True)
    assert refunds(shop) == [60, 40, 60, 1]


@pytest.mark.parametrize("trouble", ["error", "hang", "die", "crash"])
def test_what_may_have_run_stays_counted(gateway, shop, shop_config, total, trouble):
    shop_config["tools"]["refund"]["timeout"] = "300ms"
    shop.handlers["refund"] = {
        "error": lambda _: text_result("Declined") | {"isError": True},
        "hang": shop.hang,
        "die": shop.die,
        "crash": lambda call: gateway.kill() or shop.hang(call),
    }[trouble]
    client = gateway.start().client()
    if trouble == "crash":
        with pytest.raises(ConnectionError):
            refund(client, 60)
        gateway.process.wait()
        gateway.serve()
    else:
        assert not refund(client, 60).ok
    del shop.handlers["refund"]
    eventually(lambda: reason(refund(client, 41)) == "over_limit")
    assert refund(client, 40).ok
    assert refunds(shop) == [60, 40]


def test_what_certainly_did_not_run_is_given_back(gateway, shop, shop_config, total):
    def turn_away(call):
        call.peer.reply(401)
        return shop.hang(call)

    shop_config["tools"]["refund"]["tier"] = "send"
    gateway.add_rule("waive", tools=["shop.refund"])
    add_limit(gateway, "one-call", max=1)
    shop.handlers["refund"] = turn_away
    client = gateway.start().client()
    assert gateway.assert_failed(refund(client, 100), "server_unavailable")["outcome"] == "not_run"
    del shop.handlers["refund"]
    assert reason(refund(client, 101)) == "over_limit"
    eventually(lambda: refund(client, 100).ok)
    assert reason(refund(client, 0)) == "over_limit"


@pytest.mark.parametrize("typo", [{"tools": ["shop.refnud"]}, {"sum": "args.amount_cnets"}])
def test_a_typo_in_a_limit_fails_the_check(gateway, total, typo):
    gateway.review()
    gateway.run("check")
    total |= typo
    done = gateway.run("check", status=None)
    assert done.returncode != 0
    assert "limit `total`" in done.output
