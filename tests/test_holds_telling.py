"""How an agent hears of a hold: as a result, a task or an elicitation, and what its answers count for."""

import json

import pytest

from support.holds import (
    Person,
    begin_refund,
    events,
    held,
    hold_refunds,
    reason,
    refund,
    refunds,
    state,
)
from support.machine import eventually
from support.protocol import ERAS, LEGACY, MODERN, TASKS

FORMS = {"elicitation": {}}
PAGES = {"elicitation": {"form": {}, "url": {}}}
WITH_TASKS = {"extensions": {TASKS: {}}}
ACCEPT = {"action": "accept", "content": {}}


@pytest.fixture(autouse=True)
def _held_refunds(gateway, shop):
    hold_refunds(gateway, shop)


def converse(client, answer):
    return client.converse("shop__refund", answer, arguments={"order_id": "A-1", "amount_cents": 100})


def trust_the_client(gateway, **fields):
    gateway.config["identity"]["clients"] = {"agent": {"confirms": True} | fields}
    gateway.config["holds"]["wait"] = "10s"


def finished(client, task):
    def get():
        result = client.request("tasks/get", task).result
        return result["status"] != "working" and result

    return eventually(get)


@pytest.mark.parametrize("era", ERAS)
def test_without_url_elicitation_the_link_is_in_the_text(gateway, era):
    gateway.config["holds"]["wait"] = "2m"
    gateway.start()
    for user, capabilities in [("alice", {}), ("bob", FORMS)]:
        asked, reply = converse(gateway.client(era, capabilities=capabilities, sub=user), lambda _: ACCEPT)
        assert not asked
        assert f"{gateway.url}/holds/{held(reply)}" in reply.text.split()


@pytest.mark.parametrize("era", ERAS)
def test_a_confirmation_by_url_elicitation(gateway, shop, era):
    gateway.config["holds"]["wait"] = "10s"
    client = gateway.start().client(era, capabilities=PAGES)
    alice = Person(gateway, "alice")

    def visit(question):
        assert question["params"]["mode"] == "url"
        assert not shop.calls
        assert alice.approve(question["params"]["url"].removeprefix(f"{gateway.url}/holds/"))
        return {"action": "accept"}

    asked, reply = converse(client, visit)
    assert (len(asked), reply.text, refunds(shop)) == (1, "Refunded.", [100])
    assert "inputResponses" not in shop.calls[0].params


def test_a_legacy_client_is_told_that_the_page_is_done(gateway):
    gateway.config["holds"]["wait"] = "10s"
    stream = begin_refund(gateway.start().client(LEGACY, capabilities=PAGES))
    question = stream.wait_for("elicitation/create")
    assert Person(gateway, "alice").approve(question["url"].rsplit("/", 1)[1])
    assert stream.finish().text == "Refunded."
    assert stream.heard("notifications/elicitation/complete") == [
        {"elicitationId": question["elicitationId"]}
    ]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("action", ["accept", "decline"])
def test_a_clients_own_answer_settles_nothing(gateway, shop, era, action):
    client = gateway.start().client(era, capabilities=PAGES)
    asked, reply = converse(client, lambda _: {"action": action})
    hold = held(reply)
    assert asked[0]["params"]["url"] in reply.text
    assert (state(gateway, hold), refunds(shop)) == ("pending", [])
    Person(gateway, "alice").run(hold)
    assert (refund(client).text, refunds(shop)) == ("Refunded.", [100])


@pytest.mark.parametrize("era", ERAS)
def test_a_client_that_the_operator_believes_confirms_by_form(gateway, shop, era):
    trust_the_client(gateway)
    client = gateway.start().client(era, capabilities=FORMS)
    asked, reply = converse(client, lambda _: ACCEPT)
    assert '"amount_cents":100' in asked[0]["params"]["message"].replace(" ", "")
    assert (reply.text, refunds(shop)) == ("Refunded.", [100])
    assert gateway.records(kind="decision")[0]["approvers"] == ["alice"]

    asked, reply = converse(client, lambda _: {"action": "decline"})
    assert "before" in asked[0]["params"]["message"]
    assert (state(gateway, held(reply)), refunds(shop)) == ("pending", [100])


@pytest.mark.parametrize("case", ["another client", "another issuer", "an approval"])
def test_belief_in_a_client_goes_no_further(gateway, shop, case):
    trust_the_client(gateway, **({"issuer": "https://other.example.com"} if case == "another issuer" else {}))
    gateway.config["holds"]["wait"] = "300ms"
    if case == "an approval":
        gateway.add_rule("approve", tools=["shop.refund"])
    claims = {"client_id": "other" if case == "another client" else "agent", "roles": ["approver"]}
    gateway.start()
    asked, reply = converse(gateway.client(capabilities=PAGES, **claims), lambda _: ACCEPT)
    assert [each["params"]["mode"] for each in asked] == ([] if case == "an approval" else ["url"])
    hold = held(reply)
    assert (state(gateway, hold), refunds(shop)) == ("pending", [])


def test_a_resent_accept_does_not_answer_a_new_reason(gateway, shop):
    trust_the_client(gateway)
    client = gateway.start().client(capabilities=FORMS)
    answers = dict.fromkeys(refund(client).result["inputRequests"], ACCEPT)
    with gateway.reloading():
        gateway.add_rule("confirm", tools=["shop.refund"])
        gateway.config["holds"]["wait"] = "300ms"
    hold = held(refund(client, inputResponses=answers))
    eventually(lambda: "reopened" in events(gateway, hold))
    assert held(refund(client, inputResponses=answers)) == hold
    assert (state(gateway, hold), refunds(shop)) == ("pending", [])
    Person(gateway, "alice").run(hold)
    assert refunds(shop) == [100]


@pytest.mark.parametrize("server_era", ERAS)
def test_a_hold_as_a_task(gateway, shop):
    client = gateway.start().client(capabilities=WITH_TASKS | PAGES)
    begun = refund(client)
    assert (begun.result["resultType"], begun.result["status"]) == ("task", "working")
    assert begun.result["ttlMs"] == 30 * 60 * 1000
    hold, task = held(begun), {"taskId": begun.result["taskId"]}
    assert begun.decision["url"] in client.request("tasks/get", task).result["statusMessage"]
    assert refund(client).result["taskId"] == task["taskId"]
    assert client.request("tasks/update", task | {"inputResponses": {"confirm": ACCEPT}}).ok
    assert (state(gateway, hold), refunds(shop)) == ("pending", [])

    assert Person(gateway, "alice").approve(hold)
    done = finished(client, task)
    assert (done["status"], done["result"]["content"][0]["text"]) == ("completed", "Refunded.")
    assert done["result"]["resultType"] == "complete"
    assert finished(client, task) == done
    stranger = gateway.client(capabilities=WITH_TASKS, sub="bob")
    assert reason(stranger.request("tasks/get", task)) == "unknown_task"
    assert held(refund(client)) != hold
    assert refunds(shop) == [100]


def test_a_task_that_is_cancelled_or_rejected(gateway, shop):
    client, stranger = (gateway.start().client(capabilities=WITH_TASKS), gateway.client(sub="bob"))
    stranger.capabilities = WITH_TASKS
    first, second, alice = refund(client, 1), refund(client, 2), Person(gateway, "alice")
    task = {"taskId": first.result["taskId"]}
    assert reason(stranger.request("tasks/cancel", task)) == "unknown_task"
    assert client.request("tasks/cancel", task).ok
    assert finished(client, task)["status"] == "cancelled"
    assert not alice.approve(held(first))

    assert alice.answer("reject", held(second), reason="Wrong order")
    result = finished(client, {"taskId": second.result["taskId"]})["result"]
    assert (result["isError"], "Wrong order" in result["content"][0]["text"]) == (True, True)
    assert not shop.calls


def test_a_legacy_client_gets_no_task(gateway):
    reply = refund(gateway.start().client(LEGACY, capabilities=WITH_TASKS | {"tasks": {}}))
    assert f"/holds/{held(reply)}" in reply.text
    assert "taskId" not in reply.result


@pytest.mark.parametrize("era", ERAS)
def test_a_client_that_gives_up_before_the_approval(gateway, shop, era):
    gateway.config["holds"]["wait"] = "1m"
    client = gateway.start().client(era)
    hold = held(refund(client))
    waiting, alice = begin_refund(client), Person(gateway, "alice")
    assert not waiting.ended
    client.cancel(waiting)
    [gave_up] = eventually(lambda: gateway.records(hold=hold, reason="cancelled"))
    assert gave_up["verdict"] == "held"

    alice.run(hold)
    assert refund(client).text == "Refunded."
    assert held(refund(client)) != hold
    assert refunds(shop) == [100]


def test_an_outcome_is_kept_for_a_legacy_client_whose_connection_broke(gateway, shop):
    gateway.config["holds"]["wait"] = "1m"
    client = gateway.start().client(LEGACY)
    hold = held(refund(client))
    waiting, alice = begin_refund(client), Person(gateway, "alice")
    waiting.close()
    alice.run(hold)
    assert (refund(client).text, refunds(shop)) == ("Refunded.", [100])


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("method", ["prompts/get", "resources/read"])
def test_prompts_and_resources_are_held_too(gateway, shop, era, method):
    shop.offer_prompts("apology")
    shop.offer_resources({"shop://payroll": "Salaries"})
    covered = {"prompts": ["shop.apology"], "resources": ["shop.shop://payroll"]}
    gateway.add_rule(**covered)
    gateway.add_rule("confirm", **covered)
    client = gateway.start().client(era)
    params = {
        "prompts/get": {"name": "shop__apology", "arguments": {"topic": "Salaries"}},
        "resources/read": {"uri": "mcp://shop/shop://payroll"},
    }[method]
    pending = client.request(method, params)
    assert f"/holds/{held(pending)}" in pending.error["message"]
    assert not shop.received(method)
    Person(gateway, "alice").run(held(pending))
    assert "Salaries" in json.dumps(client.request(method, params).result)
    assert held(client.request(method, params)) != held(pending)
    assert len(shop.received(method)) == 1


def test_a_held_resource_cannot_be_watched_instead(gateway, shop):
    shop.offer_resources({"shop://payroll": "Salaries", "shop://news": "News"})
    gateway.add_rule(resources=["shop.*"])
    gateway.add_rule("confirm", resources=["shop.shop://payroll"])
    stream = gateway.start().client(MODERN, "/mcp/shop").listen("shop://payroll", "shop://news")
    assert stream.messages[0]["params"]["notifications"]["resourceSubscriptions"] == ["shop://news"]
    assert not shop.is_watched("shop://payroll")
