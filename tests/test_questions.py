"""A server's questions to the client, in every pairing of eras, and the state between rounds."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.machine import eventually
from support.mock import TRANSPORTS, RpcError, text_result
from support.protocol import ERAS, LEGACY, MODERN, PAIRINGS

EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
FORM = {
    "method": "elicitation/create",
    "params": {"message": "Which size?", "requestedSchema": {"type": "object", "properties": {}}},
}
PAGE = {
    "method": "elicitation/create",
    "params": {"mode": "url", "message": "Log in.", "url": "https://shop.example.com/login"},
}
SAMPLING = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}}
ROOTS = {"method": "roots/list", "params": {}}
ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"size": "large"}},
    "sampling/createMessage": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}},
    "roots/list": {"roots": [{"uri": "file:///project"}]},
}


def answer(question):
    return ANSWERS[question["method"]]


def asking(shop, *questions):
    """A handler that asks in turn, in its server's way, and returns the answers as JSON text."""

    def legacy(call):
        answers = []
        for question in questions:
            own_id = {"elicitationId": "own"} if question is PAGE else {}
            response = call.ask(question["method"], question["params"] | own_id)
            if "error" in response:
                return text_result("unanswered") | {"isError": True}
            answers.append(response["result"])
        return text_result(json.dumps(answers))

    def modern(call):
        answers = json.loads(call.params.get("requestState", "[]"))
        answers += call.params.get("inputResponses", {}).values()
        if len(answers) == len(questions):
            return text_result(json.dumps(answers))
        asked = {"next": questions[len(answers)]}
        return {"resultType": "input_required", "inputRequests": asked, "requestState": json.dumps(answers)}

    return modern if shop.modern else legacy


def runs(shop):
    """How often a tool was begun."""
    return sum("requestState" not in call.params for call in shop.calls)


def retry_of(reply):
    answers = {key: answer(question) for key, question in reply.result["inputRequests"].items()}
    return {"requestState": reply.result["requestState"], "inputResponses": answers}


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_every_kind_of_question_is_answered_and_the_tool_runs_once(gateway, shop, shop_config, era):
    shop_config["asks"] = ["elicitation", "sampling", "roots"]
    shop_config["tools"]["refund"] = {"tier": "write"}
    shop.handlers["refund"] = asking(shop, FORM, PAGE, SAMPLING, ROOTS)

    asked, reply = gateway.start().client(era, capabilities=EVERYTHING).converse("shop__refund", answer)

    assert json.loads(reply.text) == [answer(each) for each in [FORM, PAGE, SAMPLING, ROOTS]]
    assert runs(shop) == 1
    assert len(shop.calls) == (5 if shop.modern else 1)
    form, page, *_ = (each["params"] for each in asked)
    assert (form["message"], page["message"]) == ("[shop] Which size?", "[shop] Log in.")
    assert form["requestedSchema"] == FORM["params"]["requestedSchema"]
    assert page["url"] == PAGE["params"]["url"]
    assert ("elicitationId" in page) == (era == LEGACY)
    assert {each["params"]["_meta"]["countersign/server"] for each in asked} == {"shop"}
    records = gateway.records(method="tools/call")
    assert len({each["call"] for each in records}) == 1
    assert records[-1]["outcome"] == "ok"


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_asks_gates_questions(gateway, shop, shop_config, era):
    shop.handlers = {"echo": asking(shop, FORM), "refund": asking(shop, SAMPLING)}
    client = gateway.start().client(era, capabilities=EVERYTHING)

    def gets_through(name):
        asked, reply = client.converse(name, answer)
        assert bool(asked) == reply.ok
        return reply.ok

    assert (gets_through("shop__echo"), gets_through("shop__refund")) == (True, False)
    assert set(shop.declared_with(shop.calls[-1])) == {"elicitation"}
    with gateway.reloading():
        shop_config["asks"] = ["sampling"]
    assert (gets_through("shop__echo"), gets_through("shop__refund")) == (False, True)
    assert set(shop.declared_with(shop.calls[-1])) == {"sampling"}


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_client_is_asked_only_what_it_declared(gateway, shop, era):
    shop.handlers = {"echo": asking(shop, FORM), "refund": asking(shop, PAGE)}
    gateway.start()
    for name, capabilities in [("shop__echo", {}), ("shop__refund", {"elicitation": {}})]:
        asked, reply = gateway.client(era, capabilities=capabilities).converse(name, answer)
        assert not asked
        assert not reply.ok
        assert "url" not in shop.declared_with(shop.calls[-1]).get("elicitation", {})
        if era == MODERN and shop.modern:
            assert (reply.status, reply.error["code"]) == (400, -32021)
            assert "elicitation" in reply.error["data"]["requiredCapabilities"]
    assert gateway.client(era, capabilities={"elicitation": {}}).converse("shop__echo", answer)[1].ok


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_unknown_question_and_odd_page_are_not_passed_on(gateway, shop, era):
    script = {"method": PAGE["method"], "params": PAGE["params"] | {"url": "javascript:alert(1)"}}
    shop.handlers = {
        "echo": asking(shop, {"method": "shell/run", "params": {}}),
        "refund": asking(shop, script),
    }
    client = gateway.start().client(era, capabilities=EVERYTHING)
    for name in ["shop__echo", "shop__refund"]:
        asked, reply = client.converse(name, answer)
        assert (asked, reply.ok) == ([], False)


@pytest.mark.parametrize("server_era", ERAS)
def test_state_works_only_untouched_for_its_caller_and_its_call(gateway, shop):
    shop.handlers = dict.fromkeys(["echo", "refund"], asking(shop, FORM))
    client = gateway.start().client(capabilities=EVERYTHING)
    arguments = {"amount_cents": 5}
    retry = retry_of(client.call("shop__refund", arguments))
    state = retry["requestState"]
    tampered = state[:20] + ("A" if state[20] != "A" else "B") + state[21:]
    others = [{"sub": "bob"}, {"tenant": "globex"}, {"client_id": "another"}]

    for refused in [
        *(
            client.call("shop__refund", arguments, **retry | {"requestState": s})
            for s in [tampered, "[]", "", 7]
        ),
        *(
            gateway.client(capabilities=EVERYTHING, **who).call("shop__refund", arguments, **retry)
            for who in others
        ),
        client.call("shop__refund", {"amount_cents": 5000}, **retry),
        client.call("shop__echo", **retry),
    ]:
        gateway.assert_refused(refused, "bad_state")

    assert len(shop.calls) == 1
    assert not any("result" in each.message for each in shop.ledger)
    assert client.call("shop__refund", arguments, **retry).ok


@pytest.mark.parametrize("server_era", [LEGACY])
def test_parked_call_is_resumed_once(gateway, shop):
    shop.handlers["refund"] = asking(shop, FORM)
    client = gateway.start().client(capabilities=EVERYTHING)
    retry = retry_of(client.call("shop__refund"))
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: client.call("shop__refund", **retry), range(8)))
    assert sorted(reply.decision.get("reason", "") for reply in replies) == ["", *["bad_state"] * 7]
    assert len(shop.calls) == 1
    assert not shop.calls[0].cancelled


@pytest.mark.parametrize("server_era", [LEGACY])
def test_missing_answer_is_asked_for_again(gateway, shop):
    shop.handlers["refund"] = asking(shop, FORM)
    client = gateway.start().client(capabilities=EVERYTHING)
    first = client.call("shop__refund")
    again = client.call("shop__refund", **retry_of(first) | {"inputResponses": {"surplus": {}}})
    assert again.result["inputRequests"] == first.result["inputRequests"]
    assert client.call("shop__refund", **retry_of(again)).ok
    assert len(shop.calls) == 1


@pytest.mark.parametrize("server_era", ERAS)
def test_each_round_is_decided_anew(gateway, shop):
    shop.handlers["refund"] = asking(shop, FORM)
    client = gateway.start().client(capabilities=EVERYTHING)
    retry = retry_of(client.call("shop__refund"))
    with gateway.reloading():
        gateway.add_rule("deny", tools=["shop.refund"])
    assert client.call("shop__refund", **retry).decision["reason"] == "denied_by_rule"
    assert not any(b"large" in each.body for each in shop.ledger)
    with gateway.reloading():
        gateway.config["rules"].pop()
    assert client.call("shop__refund", **retry).ok


def test_state_outlives_a_restart(gateway, shop):
    shop.handlers["refund"] = asking(shop, FORM)
    client = gateway.start().client(capabilities=EVERYTHING)
    retry = retry_of(client.call("shop__refund"))
    gateway.restart()
    assert client.call("shop__refund", **retry).ok
    assert runs(shop) == 1


@pytest.mark.parametrize("server_era", ERAS)
def test_only_the_asked_session_can_answer(gateway, shop):
    shop.handlers["refund"] = asking(shop, FORM)
    client = gateway.start().client(LEGACY, capabilities=EVERYTHING)
    stream = client.begin_call("shop__refund")
    stream.wait_for("elicitation/create")
    asked = stream.messages[0]["id"]
    gateway.client(LEGACY, sub="bob").send({"id": asked, "result": {"action": "accept"}})
    client.send({"id": asked, "result": {"action": "decline"}})
    assert json.loads(stream.finish().text) == [{"action": "decline"}]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("server_era", [LEGACY])
@pytest.mark.parametrize("era", ERAS)
def test_overlapping_calls_each_get_their_answer(gateway, shop, era):
    def ask_after_the_later_call(call):
        later_call_has_asked.wait(15)
        return asking(shop, FORM)(call)

    def answer_once_both_have_asked(question):
        later_call_has_asked.set()
        eventually(lambda: len(shop.asked) == 2)
        return answer(question)

    later_call_has_asked = threading.Event()
    shop.handlers = {"echo": ask_after_the_later_call, "refund": asking(shop, FORM)}
    client = gateway.start().client(era, capabilities=EVERYTHING)
    with ThreadPoolExecutor() as pool:
        earlier = pool.submit(client.converse, "shop__echo", answer)
        eventually(lambda: shop.calls)
        _, later = client.converse("shop__refund", answer_once_both_have_asked)
    assert [later.text, earlier.result()[1].text] == [json.dumps([answer(FORM)])] * 2
    assert len(shop.calls) == 2


@pytest.mark.parametrize("transport", ["stdio"])
@pytest.mark.parametrize("server_era", [LEGACY])
def test_question_never_reaches_the_users_other_client(gateway, shop):
    def ask_once_both_are_open(call):
        eventually(lambda: len(shop.calls) == 2)
        return asking(shop, FORM)(call)

    shop.handlers = {"echo": ask_once_both_are_open, "refund": shop.hang}
    client = gateway.start().client(LEGACY, capabilities=EVERYTHING)
    other = gateway.client(LEGACY, capabilities=EVERYTHING, client_id="another")
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(client.converse, "shop__echo", answer)
        eventually(lambda: shop.calls)
        bystander = other.begin_call("shop__refund")
        _, reply = asked.result()
    assert not bystander.messages
    other.cancel(bystander)
    assert reply.ok


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_deadline_waits_while_a_person_thinks(gateway, shop, shop_config, era):
    def answer_after_a_deadline(question):
        gateway.assert_failed(client.call("shop__echo"), "timeout")
        return answer(question)

    shop_config["tools"]["*"]["timeout"] = "700ms"
    shop.handlers = {"echo": shop.hang, "refund": asking(shop, FORM)}
    client = gateway.start().client(era, capabilities=EVERYTHING)
    assert client.converse("shop__refund", answer_after_a_deadline)[1].ok


@pytest.mark.parametrize("server_era", ERAS)
def test_legacy_client_cancels_instead_of_answering(gateway, shop):
    shop.handlers["refund"] = asking(shop, FORM)
    client = gateway.start().client(LEGACY, capabilities=EVERYTHING)
    stream = client.begin_call("shop__refund")
    stream.wait_for("elicitation/create")
    client.cancel(stream)
    eventually(lambda: gateway.records(outcome="cancelled"))
    client.send({"id": stream.messages[0]["id"], "result": answer(FORM)})
    assert client.call("shop__echo").ok
    assert not any(b"large" in each.body for each in shop.ledger), "a late answer must not revive the call"


@pytest.mark.parametrize("server_era", ERAS)
def test_one_idempotency_key_covers_all_rounds(gateway, shop):
    shop.handlers["refund"] = asking(shop, FORM)
    client, key = gateway.start().client(capabilities=EVERYTHING), {"Idempotency-Key": "first"}
    retry = retry_of(client.call("shop__refund", headers=key))
    done = client.call("shop__refund", headers=key, **retry)
    assert done.ok
    sent = len(shop.calls)
    assert client.call("shop__refund", headers=key, **retry).text == done.text
    assert client.call("shop__refund", headers=key).text == done.text
    assert len(shop.calls) == sent


def test_rounds_for_a_legacy_client_are_bounded(gateway, shop):
    shop.handlers["refund"] = asking(shop, *[FORM] * 1000)
    _, reply = gateway.start().client(LEGACY, capabilities=EVERYTHING).converse("shop__refund", answer)
    gateway.assert_failed(reply, "bad_reply")
    assert len(shop.calls) < 100


@pytest.mark.parametrize("server_era", [LEGACY])
@pytest.mark.parametrize("era", ERAS)
def test_legacy_error_that_asks_for_a_page(gateway, shop, era):
    def log_in_first(_):
        if len(shop.calls) > 1:
            return text_result("done")
        raise RpcError(-32042, data={"elicitations": [PAGE["params"] | {"elicitationId": "own"}]})

    shop.handlers["refund"] = log_in_first
    client = gateway.start().client(era, capabilities=EVERYTHING)
    asked, reply = client.converse("shop__refund", lambda _: {"action": "accept"})
    if era == MODERN:
        [page] = (each["params"] for each in asked)
        assert reply.text == "done"
    else:
        assert reply.error["code"] == -32042
        [page] = reply.error["data"]["elicitations"]
    assert (page["message"], "elicitationId" in page) == ("[shop] Log in.", era == LEGACY)


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_prompt_may_ask_too(gateway, shop, era):
    def prompt(request):
        result = asking(shop, FORM)(request)
        return (
            {"messages": [{"role": "user", "content": result["content"][0]}]}
            if "content" in result
            else result
        )

    shop.offer_prompts("greet")
    shop.methods["prompts/get"] = prompt
    gateway.add_rule(prompts=["shop.*"])
    _, reply = (
        gateway.start().client(era, capabilities=EVERYTHING).converse("shop__greet", answer, "prompts/get")
    )
    assert json.loads(reply.result["messages"][0]["content"]["text"]) == [answer(FORM)]


@pytest.mark.parametrize("server_era", [LEGACY])
def test_calls_that_wait_for_a_person_leave_room_for_others(gateway, shop, shop_config):
    shop_config["max_calls"] = 2
    shop.handlers["refund"] = asking(shop, FORM)
    client = gateway.start().client(capabilities=EVERYTHING)
    retries = [retry_of(client.call("shop__refund")) for _ in range(2)]
    assert gateway.client(sub="bob").call("shop__echo").ok
    for retry in retries:
        assert json.loads(client.call("shop__refund", **retry).text) == [answer(FORM)]


@pytest.mark.parametrize(("transport", "server_era"), [("stdio", LEGACY)])
def test_late_question_does_not_reach_the_users_other_client(gateway, shop, shop_config):
    other_is_calling = threading.Event()

    def ask_late(call):
        other_is_calling.wait(20)
        return asking(shop, FORM)(call)

    def outlast_the_question(call):
        other_is_calling.set()
        eventually(lambda: any("error" in each.message for each in shop.ledger))
        return asking(shop, PAGE)(call)

    shop_config["tools"]["refund"] = {"timeout": "300ms"}
    shop.handlers = {"refund": ask_late, "echo": outlast_the_question}
    first, other = (
        gateway.start().client(capabilities=EVERYTHING),
        gateway.client(capabilities=EVERYTHING, client_id="other"),
    )
    gateway.assert_failed(first.call("shop__refund"), "timeout")
    asked, reply = other.converse("shop__echo", answer)
    assert [each["params"]["message"] for each in asked] == ["[shop] Log in."]
    assert reply.ok
