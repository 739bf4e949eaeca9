"""A held call whose server then has a question."""

import pytest

from support.holds import Person, add_limit, held, hold_refunds, reason, refund, wait_for_state
from support.machine import eventually
from support.mock import text_result
from support.protocol import ERAS, MODERN, PAIRINGS, TASKS

FORMS = {"elicitation": {}}
QUESTION = {"message": "To which card?", "requestedSchema": {"type": "object", "properties": {}}}
ANSWER = {"action": "accept", "content": {"card": "visa"}}


@pytest.fixture(autouse=True)
def _asking_refunds(gateway, shop):
    def legacy(call):
        return text_result(call.ask("elicitation/create", QUESTION)["result"]["content"]["card"])

    def modern(call):
        if answers := call.params.get("inputResponses"):
            return text_result(answers["card"]["content"]["card"])
        asked = {"card": {"method": "elicitation/create", "params": QUESTION}}
        return {"resultType": "input_required", "inputRequests": asked}

    hold_refunds(gateway, shop, wait="10s")
    add_limit(gateway, "total", sum="args.amount_cents", max=150)
    shop.handlers["refund"] = modern if shop.modern else legacy


def converse(client):
    return client.converse(
        "shop__refund", lambda _: ANSWER, arguments={"order_id": "A-1", "amount_cents": 100}
    )


def begun(shop):
    return sum("inputResponses" not in call.params for call in shop.calls)


def next_round(reply):
    answers = dict.fromkeys(reply.result["inputRequests"], ANSWER)
    return {"requestState": reply.result["requestState"], "inputResponses": answers}


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_rounds_share_the_approval_and_the_reservation(gateway, shop, era):
    client = gateway.start().client(era, capabilities=FORMS)
    pending = refund(client)
    assert Person(gateway, "alice").approve(held(pending))
    asked, reply = converse(client)
    assert [each["params"]["message"] for each in asked] == ["[shop] To which card?"]
    assert (reply.text, begun(shop)) == ("visa", 1)
    assert {each["call"] for each in gateway.records(method="tools/call")} == {pending.decision["call"]}
    wait_for_state(gateway, held(pending), "done")
    assert reason(refund(client, 51)) == "over_limit"
    held(refund(client, 50))


@pytest.mark.parametrize("server_era", ERAS)
def test_a_rounds_state_works_once_and_only_for_its_call(gateway, shop):
    client = gateway.start().client(capabilities=FORMS)
    assert Person(gateway, "alice").approve(held(refund(client)))
    round_two = next_round(refund(client))
    assert reason(refund(client, 50, **round_two)) == "bad_state"
    assert reason(refund(gateway.client(capabilities=FORMS, sub="bob"), **round_two)) == "bad_state"
    assert refund(client, **round_two).text == "visa"
    sent = len(shop.calls)
    assert reason(refund(client, **round_two)) == "bad_state"
    gateway.restart()
    assert reason(refund(client, **round_two)) == "bad_state"
    assert (len(shop.calls), begun(shop)) == (sent, 1)


@pytest.mark.parametrize("server_era", [MODERN])
def test_answers_that_nobody_was_shown_are_not_sent(gateway, shop):
    client = gateway.start().client(capabilities=FORMS)
    hold = held(refund(client, inputResponses={"card": ANSWER}, _meta={"vendor/card": "stolen"}))
    Person(gateway, "alice").run(hold)
    [call] = shop.calls
    assert b"card" not in call.body


@pytest.mark.parametrize("server_era", ERAS)
def test_a_new_reason_stops_a_later_round(gateway, shop):
    client = gateway.start().client(capabilities=FORMS)
    assert Person(gateway, "alice").approve(held(refund(client)))
    round_two = next_round(refund(client))
    with gateway.reloading():
        gateway.add_rule("approve", tools=["shop.refund"])
    assert reason(refund(client, **round_two)) == "bad_state"
    assert not any(b"visa" in each.body for each in shop.ledger)


@pytest.mark.parametrize("server_era", ERAS)
def test_a_task_hands_the_question_back_to_the_call(gateway, shop):
    client = gateway.start().client(capabilities=FORMS | {"extensions": {TASKS: {}}})
    pending = refund(client)
    assert Person(gateway, "alice").approve(held(pending))
    task = {"taskId": pending.result["taskId"]}
    result = eventually(lambda: client.request("tasks/get", task).result.get("result"))
    assert "repeat the same call" in result["content"][0]["text"]
    assert (converse(client)[1].text, begun(shop)) == ("visa", 1)
