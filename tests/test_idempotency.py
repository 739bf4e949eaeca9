"""A call that is repeated with its `Idempotency-Key` gets the stored outcome."""

import threading

import pytest

from support.machine import eventually
from support.mock import RpcError, text_result
from support.protocol import ERAS, LEGACY, MODERN

KEY = {"Idempotency-Key": "first"}
META = {"countersign/idempotency-key": "first"}


@pytest.fixture(autouse=True)
def may_finish(shop, shop_config):
    may_finish = threading.Event()
    may_finish.set()
    shop_config["tools"]["refund"] = {"tier": "write"}
    shop.handlers["refund"] = lambda _: may_finish.wait(20) and text_result(f"run {len(shop.calls)}")
    return may_finish


@pytest.mark.parametrize("server_era", ERAS)
def test_repeat_gets_the_stored_outcome(gateway, shop):
    gateway.start()
    for era in ERAS:
        assert gateway.client(era).call("shop__refund", headers=KEY).text == "run 1"
        reply = gateway.client(era, "/mcp/shop").call("refund", _meta=META)
        assert (reply.text, "resultType" in reply.result) == ("run 1", era == MODERN)
    assert len(shop.calls) == 1
    assert len({each["call"] for each in gateway.records(method="tools/call")}) == 4
    assert gateway.client().call("shop__refund", headers={"Idempotency-Key": "second"}).text == "run 2"
    assert gateway.client().call("shop__refund").text == "run 3"


def test_concurrent_repeats_run_once(gateway, shop, may_finish):
    may_finish.clear()
    client = gateway.start().client()
    streams = [client.begin_call("shop__refund", headers=KEY) for _ in range(20)]
    eventually(lambda: shop.calls)
    may_finish.set()
    assert {stream.finish().text for stream in streams} == {"run 1"}
    assert len(shop.calls) == 1


@pytest.mark.parametrize("era", ERAS)
def test_client_that_lost_its_connection_collects_the_outcome(gateway, shop, may_finish, era):
    may_finish.clear()
    client = gateway.start().client(era)
    lost = client.begin_call("shop__refund", headers=KEY)
    eventually(lambda: shop.calls)
    lost.close()
    again = client.begin_call("shop__refund", headers=KEY)
    may_finish.set()
    assert again.finish().text == "run 1"


def test_outcome_survives_a_crash(gateway, shop):
    client = gateway.start().client()
    assert client.call("shop__refund", headers=KEY).text == "run 1"
    gateway.kill()
    gateway.serve()
    assert client.call("shop__refund", headers=KEY).text == "run 1"
    assert len(shop.calls) == 1


def test_call_cut_off_by_a_crash_is_not_sent_again(gateway, shop, may_finish):
    may_finish.clear()
    client = gateway.start().client()
    client.begin_call("shop__refund", headers=KEY)
    eventually(lambda: shop.calls)
    gateway.kill()
    may_finish.set()
    gateway.serve()
    gateway.assert_failed(client.call("shop__refund", headers=KEY), "outcome_unknown")
    assert len(shop.calls) == 1


def test_key_means_nothing_for_another_caller(gateway):
    gateway.start()
    callers = [{}, {"sub": "bob"}, {"tenant": "globex"}, {}]
    texts = [gateway.client(**who).call("shop__refund", headers=KEY).text for who in callers]
    assert texts == ["run 1", "run 2", "run 3", "run 1"]


def test_key_belongs_to_one_call(gateway, shop):
    client = gateway.start().client()
    assert client.call("shop__refund", b'{"order_id":"a","amount_cents":9007199254740993}', KEY).ok
    for name, arguments in [("refund", {"order_id": "a", "amount_cents": 9007199254740992}), ("echo", {})]:
        gateway.assert_refused(client.call(f"shop__{name}", arguments, KEY), "key_reused")
    assert (
        client.call("shop__refund", b'{"amount_cents":9007199254740993, "order_id":"a"}', KEY).text == "run 1"
    )
    assert len(shop.calls) == 1


def test_stored_outcome_is_not_given_once_access_is_withdrawn(gateway):
    client = gateway.start().client()
    assert client.call("shop__refund", headers=KEY).ok
    with gateway.reloading():
        gateway.add_rule("deny", tools=["shop.refund"])
    gateway.assert_refused(client.call("shop__refund", headers=KEY), "denied_by_rule")


@pytest.mark.parametrize("server_era", [LEGACY])
def test_call_that_did_not_run_frees_its_key(gateway, shop):
    client = gateway.start().client()
    shop.era = "1999-01-01"
    gateway.assert_failed(client.call("shop__refund", headers=KEY), "server_unavailable")
    shop.era = LEGACY
    eventually(lambda: client.call("shop__refund", headers=KEY).ok, interval=0.1)
    assert len(shop.calls) == 1


def test_unusable_key(gateway, shop):
    client = gateway.start().client()
    for key in ["", "k" * 256, 7]:
        reply = client.call("shop__refund", _meta={"countersign/idempotency-key": key})
        gateway.assert_refused(reply, "invalid_params")
    assert not shop.calls
    assert client.call("shop__refund", headers={"Idempotency-Key": "k" * 255}).ok


@pytest.mark.parametrize("server_era", [LEGACY])
def test_request_to_open_a_page_is_not_stored_as_the_outcome(gateway, shop):
    def log_in_first(_):
        if len(shop.calls) > 1:
            return text_result(f"run {len(shop.calls)}")
        page = {"mode": "url", "message": "Log in.", "url": "https://shop.example.com/", "elicitationId": "1"}
        raise RpcError(-32042, data={"elicitations": [page]})

    shop.handlers["refund"] = log_in_first
    client = gateway.start().client(capabilities={"elicitation": {"url": {}}})
    asked = client.call("shop__refund", headers=KEY).result["inputRequests"]
    answers = {key: {"action": "accept"} for key in asked}
    for _ in range(2):
        assert client.call("shop__refund", headers=KEY, inputResponses=answers).text == "run 2"


def test_later_round_that_did_not_run_does_not_free_the_key(gateway, shop):
    def begin_then_turn_away(call):
        if "requestState" in call.params:
            raise RpcError(-32600, "Log in", 401)
        return {"resultType": "input_required", "requestState": "half done"}

    shop.handlers["refund"] = begin_then_turn_away
    client = gateway.start().client(LEGACY)
    gateway.assert_failed(client.call("shop__refund", headers=KEY), "server_unavailable")
    gateway.assert_failed(client.call("shop__refund", headers=KEY), "outcome_unknown")
    assert len(shop.calls) == 2
    del shop.handlers["refund"]
    assert client.call("shop__refund", headers={"Idempotency-Key": "second"}).ok
