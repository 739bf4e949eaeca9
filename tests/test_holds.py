"""Who may answer a hold, and what comes of each answer."""

import time

import pytest

from support.holds import (
    PASSWORD,
    Person,
    add_limit,
    all_holds,
    events,
    held,
    hold_refunds,
    look_up_orders,
    post,
    reason,
    refund,
    refunds,
    state,
    wait_for_state,
)
from support.machine import eventually
from support.mock import RpcError, tool
from support.protocol import PAIRINGS


@pytest.fixture(autouse=True)
def _held_refunds(gateway, shop):
    hold_refunds(gateway, shop)


def needs_role(gateway, role, **fields):
    return gateway.add_rule("approve", tools=["shop.refund"], by=role, **fields)


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_a_confirmed_call_runs_once_and_its_repeat_collects_the_outcome(gateway, shop, era):
    client = gateway.start().client(era)
    pending = refund(client)
    hold, call = held(pending), pending.decision["call"]
    assert pending.result["isError"] is True
    assert pending.decision["url"] == f"{gateway.url}/holds/{hold}"
    assert pending.decision["url"] in pending.text.split()
    assert held(refund(gateway.client(era, iat=1))) == hold
    assert not shop.calls

    Person(gateway, "alice").run(hold)
    assert [call.arguments for call in shop.calls] == [{"order_id": "A-1", "amount_cents": 100}]
    outcome = refund(client)
    assert (outcome.ok, outcome.text, refunds(shop)) == (True, "Refunded.", [100])

    records = gateway.records(call=call)
    assert [each["outcome"] for each in records if each.get("verdict") == "held"] == ["pending"] * 2
    assert [each["approvers"] for each in records if each["kind"] == "decision"] == [["alice"]]
    assert [each["outcome"] for each in records if each["kind"] == "outcome"] == ["ok"]
    assert events(gateway, hold) == ["opened", "approved"]
    gateway.run("audit", "verify")


@pytest.mark.parametrize("transport", ["stdio"])
def test_a_hold_on_a_developers_machine(gateway, shop):
    gateway.config["identity"] = {"anonymous": {"user": "me"}}
    client = gateway.start().client_with(None, path="/mcp/shop")
    Person(gateway, "me", tenant=None).run(held(client.call("refund", {"amount_cents": 1})))
    assert (client.call("refund", {"amount_cents": 1}).text, refunds(shop)) == ("Refunded.", [1])


def test_a_hold_outlives_its_token(gateway, shop):
    expiry = int(time.time()) + 3
    client = gateway.start().client(exp=expiry)
    hold, alice = held(refund(client)), Person(gateway, "alice")
    time.sleep(max(0, expiry + 0.1 - time.time()))
    alice.run(hold)
    assert (refund(gateway.client()).text, refunds(shop)) == ("Refunded.", [100])


def test_a_confirmation_is_for_the_user_or_an_approver_of_the_tenant(gateway, shop):
    client = gateway.start().client()
    hold = held(refund(client))
    assert not Person(gateway, "colleague", "support").approve(hold)
    assert not Person(gateway, "auditor", "auditor").approve(hold)
    assert not Person(gateway, "foreigner", "approver", tenant="globex").approve(hold)
    assert not Person(gateway, "alice", tenant="globex").approve(hold)
    assert (state(gateway, hold), refunds(shop)) == ("pending", [])

    Person(gateway, "bob", "approver").run(hold)
    Person(gateway, "staff", "approver", tenant=None).run(held(refund(client, 2)))
    Person(gateway, "a.smith", link="alice").run(held(refund(client, 3)))
    assert refunds(shop) == [100, 2, 3]


def test_an_approval_is_for_somebody_else_with_the_role(gateway, shop, shop_config):
    shop_config["tools"]["refund"]["tier"] = "write"
    rule = needs_role(gateway, "finance")
    pending = refund(gateway.start().client(roles=["finance", "approver"]))
    hold = held(pending)
    assert (pending.decision["rule"], "finance" in pending.text) == (rule["name"], True)
    assert not Person(gateway, "alice", "finance", "approver", "admin").approve(hold)
    assert not Person(gateway, "a.smith", "finance", link="alice", tenant=None).approve(hold)
    assert not Person(gateway, "bob", "approver", "admin").approve(hold)
    assert not Person(gateway, "foreigner", "finance", tenant="globex").approve(hold)
    assert (state(gateway, hold), refunds(shop)) == ("pending", [])
    Person(gateway, "fiona", "finance").run(hold)
    assert refunds(shop) == [100]


def test_an_mcp_token_answers_nothing(gateway, shop):
    hold = held(refund(gateway.start().client()))
    local = gateway.run("token", "create", "--user", "bob", "--tenant", "acme", "--role", "approver")
    for token in [gateway.issuer.token(), gateway.issuer.token(sub="bob", roles=["approver"]), local.stdout]:
        assert post(gateway, f"/api/holds/{hold}/approve", {}, token.strip()).status == 401
    assert (state(gateway, hold), refunds(shop)) == ("pending", [])
    bob = Person(gateway, "bob", "approver")
    assert refund(gateway.client_with(bob.token)).status == 401
    bob.run(hold)
    assert refunds(shop) == [100]


def test_every_role_must_answer(gateway, shop):
    needs_role(gateway, "finance")
    needs_role(gateway, "legal")
    hold = held(refund(gateway.start().client()))
    fiona = Person(gateway, "fiona", "finance")
    assert fiona.approve(hold)
    assert not fiona.approve(hold)
    assert Person(gateway, "leo", "legal").approve(hold)
    assert (held(refund(gateway.client())), refunds(shop)) == (hold, [])
    Person(gateway, "alice").run(hold)
    [decision] = gateway.records(kind="decision")
    assert (decision["approvers"], refunds(shop)) == (["alice", "fiona", "leo"], [100])


def test_a_new_reason_needs_a_new_answer(gateway, shop):
    client = gateway.start().client()
    hold, alice = held(refund(client)), Person(gateway, "alice")
    with gateway.reloading():
        rule = needs_role(gateway, "finance")
    assert alice.approve(hold)
    eventually(lambda: "reopened" in events(gateway, hold))
    again = refund(client)
    assert (held(again), again.decision["rule"], refunds(shop)) == (hold, rule["name"], [])
    assert not alice.approve(hold)
    Person(gateway, "fiona", "finance").run(hold)
    assert refund(client).ok
    assert refunds(shop) == [100]


def test_an_approval_covers_only_its_own_arguments_and_caller(gateway, shop):
    client = gateway.start().client()
    hold = held(refund(client))
    Person(gateway, "alice").run(hold)
    strangers = [gateway.client(**claims) for claims in [{"sub": "bob"}, {"tenant": "x"}, {"client_id": "x"}]]
    others = [refund(client, 101), refund(client, order="A-2"), *map(refund, strangers)]
    assert len({hold, *map(held, others)}) == 6
    assert client.call("shop__refund", b'{ "amount_cents": 100, "order_id": "\\u0041-1" }').ok
    assert refunds(shop) == [100]


def test_the_stored_call_is_sent_exactly(gateway, shop, shop_config):
    shop_config["tools"]["echo"] = {"tier": "send", "bind": {"text": "user.tenant"}}
    client = gateway.start().client()
    hold = held(client.call("shop__echo", b'{"count":9007199254740993,"data":{"b":1.50,"a":null}}'))
    assert held(client.call("shop__echo", b'{"count":9007199254740992,"data":{"b":1.50,"a":null}}')) != hold
    Person(gateway, "alice").run(hold)
    [call] = shop.calls
    assert b'"count":9007199254740993,"data":{"b":1.50,"a":null}' in call.body
    assert call.arguments["text"] == "acme"


def test_a_rejection_reaches_the_agent_with_its_reason(gateway, shop):
    client = gateway.start().client()
    hold, bob = held(refund(client)), Person(gateway, "bob", "approver")
    assert not Person(gateway, "foreigner", "approver", tenant="globex").answer("reject", hold, reason="No")
    assert bob.answer("reject", hold, reason="Already paid by cheque")
    assert not bob.approve(hold)
    told = refund(client)
    assert (told.decision["outcome"], reason(told)) == ("denied", "rejected")
    assert "Already paid by cheque" in told.text
    [record] = gateway.records(kind="hold", event="rejected")
    assert (record["by"], record["note"], refunds(shop)) == ("bob", "Already paid by cheque", [])


def test_only_its_user_cancels_a_hold(gateway, shop):
    client = gateway.start().client()
    hold, bob = held(refund(client)), Person(gateway, "bob", "approver")
    assert not bob.answer("cancel", hold)
    assert Person(gateway, "alice").answer("cancel", hold)
    assert not bob.approve(hold)
    assert (reason(refund(client)), refunds(shop)) == ("hold_cancelled", [])
    bob.run(held(refund(client)))
    assert refunds(shop) == [100]


def test_an_expired_hold_runs_nothing(gateway, shop):
    gateway.config["holds"]["expire"] = "3s"
    client = gateway.start().client()
    alice, hold = Person(gateway, "alice"), held(refund(client))
    wait_for_state(gateway, hold, "expired")
    assert not alice.approve(hold)
    assert (reason(refund(client)), refunds(shop)) == ("hold_expired", [])
    alice.run(held(refund(client)))
    assert refunds(shop) == [100]


def test_the_command_line_answers_as_a_person(gateway, shop):
    hold = held(refund(gateway.start().client()))
    gateway.run("user", "add", "alice", "--password-stdin", input=PASSWORD)
    approve = ["holds", "approve", hold, "--as", "alice", "--password-stdin"]
    gateway.run(*approve, input="not the password", status=1)
    assert state(gateway, hold) == "pending"
    gateway.run(*approve, input=PASSWORD)
    eventually(lambda: refunds(shop) == [100])


@pytest.mark.parametrize("reviewed", [False, True])
def test_a_changed_pin_voids_the_hold(gateway, shop, reviewed):
    client = gateway.start().client()
    hold, alice = held(refund(client)), Person(gateway, "alice")
    shop.define(tool("refund", order_id="string", amount_cents="integer", to="string"))
    eventually(lambda: shop.announce_change() or "shop__refund" not in client.tools())
    if reviewed:
        with gateway.reloading():
            gateway.review()
    alice.run(hold, until="refused")
    assert (reason(refund(client)), refunds(shop)) == ("drifted", [])
    if reviewed:
        alice.run(held(refund(client)))
        assert refunds(shop) == [100]


@pytest.mark.parametrize("change", ["deny", "grant", "scope", "limit", "issuer", "fact"])
def test_an_approved_call_is_decided_again(gateway, shop, shop_config, change):
    orders = look_up_orders(gateway, shop)
    gateway.add_rule("deny", tools=["shop.refund"], when="facts.order.tenant != user.tenant")
    client = gateway.start().client()
    alice = Person(gateway, "alice")
    first, second = held(refund(client, 1)), held(refund(client, 2))
    alice.run(first)
    changes = {
        "deny": lambda: gateway.add_rule("deny", tools=["shop.refund"]),
        "grant": lambda: gateway.config["rules"][0].update(who='"manager" in user.roles'),
        "scope": lambda: shop_config["tools"]["refund"].update(scopes=["refunds.write"]),
        "limit": lambda: add_limit(gateway, "none", max=0),
        "issuer": lambda: gateway.issuer.config.update(tenants=["globex"]),
    }
    if change == "fact":
        orders["A-1"]["tenant"] = "globex"
    else:
        with gateway.reloading():
            changes[change]()
    alice.run(second, until="refused")
    assert refunds(shop) == [1]
    if change == "scope":
        stepped_up = gateway.client(scope="refunds.write")
        assert refund(stepped_up, 2).status == 200
        held(refund(stepped_up, 2))


def test_a_servers_error_is_the_outcome(gateway, shop):
    def fail(_):
        raise RpcError(-32000, "The till is empty")

    shop.handlers["refund"] = fail
    client = gateway.start().client()
    Person(gateway, "alice").run(held(refund(client)))
    assert (refund(client).error["message"], refunds(shop)) == ("The till is empty", [100])


def test_holds_are_bounded_in_size_and_number(gateway):
    client = gateway.start().client()
    too_large = refund(client, order="x" * 2**20)
    assert (reason(too_large), "1 MiB" in too_large.text) == ("invalid_arguments", True)
    holds = [held(refund(client, cents)) for cents in range(100)]
    assert reason(refund(client, 100)) == "busy"
    assert held(refund(client, 0)) == holds[0]
    held(refund(gateway.client(sub="bob")))
    assert len(all_holds(gateway)) == 101
