"""At most once: under races, repeats, lost answers and `kill -9`."""

import http.client
import random
import threading
import time
from contextlib import suppress
from functools import partial

import pytest

from support.holds import (
    PASSWORD,
    Gate,
    Person,
    add_limit,
    all_holds,
    at_once,
    begin_refund,
    held,
    hold_refunds,
    look_up_orders,
    reason,
    refund,
    refunds,
    state,
    wait_for_state,
)
from support.machine import eventually
from support.mock import text_result


@pytest.fixture(autouse=True)
def _held_refunds(gateway, shop):
    hold_refunds(gateway, shop)


def waive(gateway):
    gateway.add_rule("waive", tools=["shop.refund"])


def crash(gateway):
    gateway.kill()
    gateway.serve()


def test_fifty_approvals_and_retries_run_once(gateway, shop):
    gateway.config["holds"]["wait"] = "2s"
    client = gateway.start().client()
    hold, bob = held(refund(client)), Person(gateway, "bob", "approver")
    answers = at_once([partial(bob.approve, hold), partial(refund, client)] * 50)
    assert answers[::2].count(True) == 1
    wait_for_state(gateway, hold, "done")
    collected = [reply for reply in [*answers[1::2], refund(client)] if reply.ok]
    assert {reply.text for reply in collected} == {"Refunded."}
    assert len(gateway.records(kind="decision")) == 1
    assert refunds(shop) == [100]


@pytest.mark.parametrize("tier", ["write", "send"])
def test_simultaneous_first_calls_share_a_hold(gateway, shop_config, tier):
    shop_config["tools"]["refund"]["tier"] = tier
    gateway.add_rule("confirm", tools=["shop.refund"])
    replies = at_once([partial(refund, gateway.start().client())] * 20)
    assert [*set(map(held, replies))] == [*all_holds(gateway)]


@pytest.mark.parametrize(("tier", "runs"), [("write", 8), ("send", 1), ("delete", 1), ("deploy", 1)])
def test_identical_calls_in_flight_run_once_at_high_tiers(gateway, shop, shop_config, tier, runs):
    shop_config["tools"]["refund"]["tier"] = tier
    waive(gateway)
    gate = shop.handlers["refund"] = Gate()
    client = gateway.start().client()
    streams = [begin_refund(client) for _ in range(8)]
    gate.wait()
    time.sleep(0.5)
    gate.open()
    assert [stream.finish().text for stream in streams] == ["Refunded."] * 8
    assert len(shop.calls) == runs


def test_a_repeat_is_held_though_waived_and_says_why(gateway, shop):
    waive(gateway)
    client = gateway.start().client()
    assert refund(client).ok
    crash(gateway)
    hold = held(refund(client))
    assert "ran before" in gateway.run("holds", "show", hold).stdout
    assert refund(client, 101).ok
    assert refund(gateway.client(sub="bob")).ok
    assert refunds(shop) == [100, 101, 100]
    Person(gateway, "alice").run(hold)
    assert refund(client).ok
    assert held(refund(client)) != hold
    assert refunds(shop) == [100, 101, 100, 100]


def test_an_idempotency_key_collects_the_outcome_again(gateway, shop):
    client, key = gateway.start().client(), {"Idempotency-Key": "refund-1"}
    Person(gateway, "alice").run(held(refund(client, headers=key)))
    assert [refund(client, headers=key).text for _ in range(2)] == ["Refunded."] * 2
    assert refunds(shop) == [100]


def test_a_repeat_is_an_ordinary_call_after_a_while(gateway, shop):
    waive(gateway)
    gateway.config["holds"]["expire"] = "2s"
    client = gateway.start().client()
    assert refund(client).ok
    time.sleep(2.1)
    assert refund(client).ok
    held(refund(client))
    assert refunds(shop) == [100, 100]


def test_a_call_that_may_have_run_is_not_repeated(gateway, shop):
    waive(gateway)
    shop.handlers["refund"] = shop.die
    client = gateway.start().client()
    gateway.assert_failed(refund(client), "server_failed")
    held(refund(client))
    assert refunds(shop) == [100]


def test_a_hold_outlives_the_process_at_every_step(gateway, shop):
    look_up_orders(gateway, shop)
    client = gateway.start().client()
    hold = held(refund(client))
    gateway.kill()
    assert state(gateway, hold) == "pending"

    gateway.run("user", "add", "alice", "--password-stdin", input=PASSWORD)
    gateway.run("holds", "approve", hold, "--as", "alice", "--password-stdin", input=PASSWORD)
    gate = shop.handlers["get_order"] = Gate(shop.handlers["get_order"])
    gateway.serve()
    gate.wait()
    gateway.kill()
    assert (state(gateway, hold), refunds(shop)) == ("approved", [])

    gate.open()
    wait_for_state(gateway.serve(), hold, "done")
    crash(gateway)
    assert refund(client).text == "Refunded."
    crash(gateway)
    assert held(refund(client)) != hold
    assert refunds(shop) == [100]
    gateway.run("audit", "verify")


@pytest.mark.parametrize("ran", [True, False])
@pytest.mark.parametrize("loss", ["crash", "timeout"])
def test_a_lost_answer_is_for_a_person_to_settle(gateway, shop, shop_config, loss, ran):
    add_limit(gateway, "total", sum="args.amount_cents", max=100)
    shop_config["tools"]["refund"]["timeout"] = "300ms" if loss == "timeout" else "30s"
    shop.handlers["refund"] = shop.hang
    client = gateway.start().client()
    hold, bob = held(refund(client)), Person(gateway, "bob", "approver")
    assert not bob.answer("settle", hold, ran=ran)
    assert bob.approve(hold)
    eventually(lambda: shop.calls)
    if loss == "crash":
        crash(gateway)
    wait_for_state(gateway, hold, "unknown")
    told = refund(client)
    assert (told.decision["outcome"], told.decision["hold"]) == ("failed", hold)
    assert not bob.approve(hold)
    assert reason(refund(client, 1)) == "over_limit"

    assert not Person(gateway, "alice").answer("settle", hold, ran=False)
    assert bob.answer("settle", hold, ran=ran)
    assert not bob.answer("settle", hold, ran=not ran)
    assert reason(refund(client)) == ("over_limit" if ran else "needs_person")
    assert (state(gateway, hold), refunds(shop)) == ("settled", [100])


def test_an_orderly_stop_lets_an_approved_call_finish(gateway, shop):
    gate = shop.handlers["refund"] = Gate()
    client = gateway.start().client()
    assert Person(gateway, "alice").approve(held(refund(client)))
    gate.wait()
    threading.Timer(0.3, gate.open).start()
    gateway.restart()
    assert (refund(client).text, refunds(shop)) == ("Refunded.", [100])


def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(gateway, shop):
    chance = random.Random(20260728)
    shop.handlers["refund"] = lambda _: time.sleep(0.01) or text_result("Refunded.")
    client = gateway.start().client()
    bob, amounts = Person(gateway, "bob", "approver"), iter(range(1, 10_000))
    told, approved = {}, set()

    def work():
        with suppress(OSError, http.client.HTTPException):
            for cents in amounts:
                told[cents] = held(refund(client, cents))
                assert bob.approve(told[cents])
                approved.add(cents)

    def kill_soon():
        time.sleep(chance.uniform(0.05, 0.3))
        gateway.kill()

    for _ in range(12):
        at_once([work, work, kill_soon])
        gateway.serve()

    eventually(lambda: not {"approved", "running"} & {each["state"] for each in all_holds(gateway).values()})
    holds, sent = all_holds(gateway), refunds(shop)
    assert approved
    assert len(sent) == len(set(sent))
    assert set(sent) <= set(told)
    for cents, hold in told.items():
        possible = {"unknown", "done" if cents in sent else "pending"}
        assert holds[hold]["state"] in possible - ({"pending"} if cents in approved else set())
    gateway.run("audit", "verify")
