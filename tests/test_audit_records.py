"""What a record holds, the commands that show it, and when it is written."""

import itertools
import json
import os
import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException

import pytest

from support.machine import eventually
from support.mock import text_result
from support.protocol import ERAS


@pytest.mark.parametrize("era", ERAS)
def test_record_of_a_read(gateway, era):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    meta = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
    assert gateway.start().client(era, scope="a b").call("shop__echo", {"text": "hi"}, _meta=meta).ok
    [record] = gateway.records(method="tools/call")
    caller = {"issuer": gateway.issuer.url, "subject": "alice", "tenant": "acme", "client": "agent"}
    assert record["caller"].items() >= (caller | {"scopes": ["a", "b"]}).items()
    assert gateway.issuer.audience in record["caller"]["audience"]
    expected = {"kind": "call", "protocol": era, "server": "shop", "name": "echo", "tier": "read"}
    expected |= {"arguments": {"text": "hi"}, "verdict": "allowed", "rules": ["use-shop"], "outcome": "ok"}
    assert {name: record[name] for name in expected} == expected
    assert all(
        record[name] for name in ["seq", "hash", "call", "time", "pin", "catalog", "policy", "latency_us"]
    )
    assert all(record["result"][name] for name in ["digest", "bytes", "tokens"])
    assert trace in record["trace"]


def test_large_arguments_are_recorded_as_an_exact_digest(gateway):
    client = gateway.start().client()
    for count in [9007199254740993, 9007199254740992, 9007199254740993]:
        assert client.call("shop__echo", {"text": "x" * 9000, "count": count}).ok
    records = gateway.records(method="tools/call")
    assert not any("arguments" in record for record in records)
    first, second, third = (record["arguments_digest"] for record in records)
    assert first == third != second


def test_write_is_recorded_before_it_is_sent(gateway, shop, shop_config):
    shop_config["tools"]["refund"] = {"tier": "write"}
    shop.handlers["refund"] = lambda _: text_result(json.dumps(gateway.records(name="refund")))
    [decision] = json.loads(gateway.start().client().call("shop__refund", {"order_id": "A1"}).text)
    assert (decision["kind"], decision["arguments"]) == ("decision", {"order_id": "A1"})
    _, outcome = gateway.records(call=decision["call"])
    assert (outcome["kind"], outcome["outcome"]) == ("outcome", "ok")


def test_store_that_cannot_be_written_refuses_calls(gateway, shop, shop_config):
    shop_config["tools"]["refund"] = {"tier": "write"}
    client = gateway.start().client()
    with closing(sqlite3.connect(gateway.database, isolation_level=None)) as database:
        database.execute("CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(FAIL, 'full'); END")
        assert client.call("shop__refund").decision["reason"] == "store_unavailable"
        assert not shop.calls
        read = client.call("shop__echo", {"text": "unrecorded"})
        assert read.decision["reason"] == "store_unavailable"
        assert b"unrecorded" not in read.body
        database.execute("DROP TRIGGER full")
    eventually(lambda: client.call("shop__refund").ok, interval=0.2)
    gateway.run("audit", "verify")


def test_every_answered_call_survives_kill_9(gateway, shop, shop_config):
    shop_config["tools"]["refund"] = {"tier": "write"}
    numbers = itertools.count()
    answered = []

    def load(name, argument):
        client = gateway.client()
        with suppress(ConnectionError, HTTPException):
            while True:
                number = next(numbers)
                assert client.call(name, {argument: number}).ok
                answered.append(number)

    gateway.review()
    for target in [100, 200, 300]:
        gateway.serve()
        with ThreadPoolExecutor(16) as pool:
            loads = [
                pool.submit(load, *each)
                for each in [("shop__echo", "count"), ("shop__refund", "amount_cents")] * 8
            ]
            try:
                eventually(lambda target=target: len(answered) >= target, timeout=60)
            finally:
                gateway.kill()
        for each in loads:
            each.result()

    records = gateway.records()
    decided = {number: each["call"] for each in records for number in each.get("arguments", {}).values()}
    finished = {each["call"] for each in records if each.get("outcome") == "ok"}
    assert [number for number in answered if decided.get(number) not in finished] == []
    sent = [call.arguments["amount_cents"] for call in shop.calls if call.params["name"] == "refund"]
    assert sent
    assert set(sent) <= decided.keys()
    gateway.run("audit", "verify")


def test_flood_of_unauthenticated_refusals_is_counted(gateway):
    client = gateway.start().client_with(None)
    assert {client.call("shop__echo").status for _ in range(200)} == {401}
    gateway.stop()
    single = gateway.records(kind="call", reason="no_token")
    assert 20 <= len(single) <= 60
    assert len(single) + sum(each["count"] for each in gateway.records(kind="flood")) == 200


def test_list_and_show(gateway):
    gateway.start()
    assert gateway.client().call("shop__echo").ok
    assert gateway.client(sub="bob").call("shop__refund").ok
    refused = gateway.client().call("shop__refund", {"\x1b[2J\u202e": 1}).decision["call"]
    first, second, _ = (each["call"] for each in gateway.records(method="tools/call"))

    def listed(*flags):
        lines = gateway.run("audit", "list", "--json", *flags).stdout.splitlines()
        return {json.loads(line)["call"] for line in lines}

    assert listed() == {first, second, refused}
    assert listed("--user", "bob") == {second}
    assert listed("--tool", "shop.echo") == {first}
    assert listed("--denied") == listed("--limit", "1") == {refused}
    assert listed("--user", "' OR ''='") == set()
    for shown in [gateway.run("audit", "list").stdout, gateway.run("audit", "show", refused).stdout]:
        assert "alice" in shown
        assert "invalid_arguments" in shown
        assert not set("\x1b\u202e") & set(shown)
    assert gateway.run("audit", "show", "no-such-call", status=None).returncode in (1, 2)


def test_nothing_in_a_call_keeps_its_arguments_out_of_the_record(gateway, shop):
    client = gateway.start().client()
    after_a_header = {"text": "-----BEGIN PRIVATE KEY-----\nDROP TABLE orders"}
    assert client.call("shop__echo", b'{"count":5' + b" " * 9000 + b"}").ok
    assert client.call("shop__echo", after_a_header).ok
    assert client.call("shop__echo", {"count": 1}, extra={"tenant": "globex"}).ok
    padded, headed, extended = gateway.records(method="tools/call")
    assert padded["arguments"] == {"count": 5}
    assert headed["arguments"] == after_a_header
    assert extended["parameters"] == {"extra": shop.calls[2].params["extra"]}


@pytest.mark.parametrize("removed", ["state/countersign.db-wal", "state"])
def test_store_removed_while_serving_refuses_calls(gateway, shop, shop_config, removed):
    shop_config["tools"]["refund"] = {"tier": "write"}
    client = gateway.start().client()
    assert client.call("shop__refund").ok
    (shutil.rmtree if removed == "state" else os.remove)(gateway.folder / removed)
    for name in ["shop__refund", "shop__echo"]:
        assert client.call(name).decision["reason"] == "store_unavailable"
    assert len(shop.calls) == 1
    assert gateway.get("/readyz").status == 503
    assert "restart the gateway" in gateway.log


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits another process")
def test_full_disk_refuses_calls_until_there_is_room(gateway, shop, shop_config):
    shop_config["tools"]["refund"] = {"tier": "write"}
    gateway.review()
    # A limit on file size fails a write as a full disk does.
    client = gateway.serve().client()
    assert client.call("shop__refund", {"amount_cents": 1}).ok
    usual = resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (4096, usual[1]))
    for name in ["shop__refund", "shop__echo"]:
        assert client.call(name).decision["reason"] == "store_unavailable"
    assert len(shop.calls) == 1
    assert gateway.get("/readyz").status == 503

    resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, usual)
    eventually(lambda: gateway.get("/readyz").status == 200)
    assert client.call("shop__refund", {"amount_cents": 2}).ok
    assert [each["arguments"] for each in gateway.records(kind="decision")] == [
        call.arguments for call in shop.calls
    ]
    gateway.run("audit", "verify")
