"""What a hold keeps is encrypted, with the store's key."""

import base64
import sqlite3
from contextlib import closing

import pytest

from support.console import api
from support.holds import ORDERS, Person, held, hold_refunds, look_up_orders, refund, refunds
from support.machine import eventually
from support.mock import text_result, tool

SECRET, OUTCOME = "tangerine-otter-4711", "Receipt marmalade-8841"


@pytest.fixture(autouse=True)
def _held_refunds(gateway, shop):
    hold_refunds(gateway, shop)


def key(byte):
    return base64.b64encode(bytes([byte]) * 32).decode()


def test_no_outcome_fact_or_secret_is_stored_in_clear(gateway, shop, shop_config):
    look_up_orders(gateway, shop)
    shop.define(tool("refund", order_id="string", note="string"))
    shop.handlers["refund"] = lambda _: text_result(OUTCOME)
    shop_config["tools"]["refund"]["summary"] = "Refund {facts.order.customer}: {args.note}"
    shop_config["headers"] = {"X-Api-Key": "${SHOP_KEY}"}
    gateway.env["SHOP_KEY"] = SECRET
    client, arguments = gateway.start().client(), {"order_id": "A-1", "note": f"key: {SECRET}"}
    Person(gateway, "alice").run(held(client.call("shop__refund", arguments)))
    assert shop.calls[-1].arguments == arguments
    assert client.call("shop__refund", arguments).text == OUTCOME

    files = [file for file in gateway.database.parent.iterdir() if file.is_file()]
    stored = b"".join(file.read_bytes() for file in [*files, gateway.log_file])
    assert b"key: " in stored
    for private in [SECRET, OUTCOME, ORDERS["A-1"]["customer"], client.token.split(".")[2]]:
        assert private.encode() not in stored
    assert (gateway.database.parent / "key").stat().st_mode & 0o777 == 0o600


def test_the_key_may_come_from_the_environment(gateway, shop):
    gateway.env["COUNTERSIGN_KEY"] = key(1)
    client = gateway.start().client()
    hold = held(refund(client))
    assert not (gateway.database.parent / "key").exists()
    gateway.stop()

    for wrong in [key(2), "too short"]:
        gateway.env["COUNTERSIGN_KEY"] = wrong
        assert "COUNTERSIGN_KEY" in gateway.run("holds", "show", hold, status=2).stderr
    del gateway.env["COUNTERSIGN_KEY"]
    assert "COUNTERSIGN_KEY" in gateway.run("serve", status=2).stderr

    gateway.env["COUNTERSIGN_KEY"] = key(1)
    Person(gateway.serve(), "alice").run(hold)
    assert (refund(client).text, refunds(shop)) == ("Refunded.", [100])


def test_editing_the_database_approves_nothing(gateway, shop):
    def set_state(state):
        with closing(sqlite3.connect(gateway.database)) as database, database:
            database.execute("UPDATE holds SET state = ?", [state])

    client = gateway.start().client()
    hold = held(refund(client))
    gateway.stop()
    set_state("approved")
    gateway.serve()
    eventually(lambda: "does not decrypt" in gateway.log)
    assert (refund(client).ok, refunds(shop)) == (False, [])
    set_state("pending")
    Person(gateway, "alice").run(hold)
    assert refunds(shop) == [100]


@pytest.mark.parametrize("state", ["pending", "approved", "running", "done"])
def test_a_damaged_hold_stops_only_itself(gateway, shop, state):
    client = gateway.start().client()
    alice, damaged, sound = Person(gateway, "alice"), held(refund(client, 1)), held(refund(client, 2))
    gateway.stop()
    with closing(sqlite3.connect(gateway.database)) as database, database:
        database.execute("UPDATE holds SET state = ?, body = 'x' WHERE id = ?", [state, damaged])
    gateway.serve()
    inbox = api(gateway, "/", alice.token).body.decode()
    assert (sound in inbox, damaged in inbox) == (True, False)
    assert api(gateway, f"/api/holds/{damaged}/approve", alice.token, "POST").status == 503
    assert not refund(client, 1).ok
    alice.run(sound)
    assert refunds(shop) == [2]
    assert f"leaving out hold {damaged}" in gateway.log


def test_a_damaged_hold_expires_like_any_other(gateway):
    client = gateway.start().client()
    damaged = held(refund(client))
    gateway.stop()
    with closing(sqlite3.connect(gateway.database)) as database, database:
        database.execute("UPDATE holds SET body = 'x', expires = 1")
    gateway.serve()
    assert eventually(lambda: refund(client).decision.get("hold")) != damaged


def test_a_credential_in_a_fact_is_shown_to_nobody(gateway, shop, shop_config):
    look_up_orders(gateway, shop)["A-1"] |= {"customer": f"Ada {SECRET}", "api_key": "of-the-customer"}
    shop_config["tools"]["refund"]["summary"] = "Refund {facts.order.customer}"
    shop_config["headers"] = {"X-Api-Key": "${SHOP_KEY}"}
    gateway.env["SHOP_KEY"] = SECRET
    hold, alice = held(refund(gateway.start().client())), Person(gateway, "alice")
    replies = [api(gateway, path, alice.token) for path in ["/", f"/holds/{hold}", "/api/holds"]]
    for reply in [*replies, api(gateway, f"/api/holds/{hold}/approve", alice.token, "POST")]:
        text = reply.body.decode()
        assert "Ada [masked]" in text
        assert SECRET not in text
        assert "of-the-customer" not in text
