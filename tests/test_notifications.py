"""Holds are announced in Slack, in Teams and by webhook, and Slack's buttons answer them."""

import base64
import hmac
import html
import json
import sqlite3
import subprocess
import time
from contextlib import closing
from email.utils import formatdate
from urllib.parse import urlencode

import pytest

from support.client import fetch
from support.machine import BINARY, eventually, replace_text
from support.mock import text_result
from support.receiver import Receiver

TOKEN = "the-bot-token-of-the-app"
SIGNING_SECRET = "the-signing-secret-of-the-app"
KEY = bytes(range(32))
PASSWORD = "correct horse battery staple"
USERS = {"UBOB": "bob", "UALICE": "alice", "UEVE": "eve", "UDAN": "dan", "UFAY": "fay", "UGONE": "gone"}
MARKUP = (
    "<!channel> <@U1> *b* [x](https://a.example) &lt; <at>Bob</at> {{DATE(2030-01-01T00:00:00Z)}} ${x}\u202e"
)


@pytest.fixture(autouse=True)
def held_refunds(gateway, shop_config):
    shop_config["tools"]["refund"] = {"tier": "write", "summary": "Refund order {args.order_id}"}
    gateway.add_rule("approve", name="four-eyes", tools=["shop.refund"])
    gateway.config["notifications"] = []
    gateway.env |= {"TOKEN": TOKEN, "SIGNING": SIGNING_SECRET, "KEY": whsec(KEY)}


@pytest.fixture
def channel(gateway):
    """Configures a channel, and returns what receives its requests."""
    made = []

    def add(kind, name=None, **filters):
        made.append(receiver := Receiver())
        slack = {"token": "${TOKEN}", "signing_secret": "${SIGNING}", "team": "T1", "channel": "C1"}
        receiver.settings = {
            "slack": slack | {"users": USERS, "api_url": f"{receiver.url}/api/"},
            "teams": {"url": f"{receiver.url}/invoke?sig=secret-of-the-workflow"},
            "webhook": {"url": f"{receiver.url}/events", "secret": "${KEY}"},
        }[kind]
        gateway.config["notifications"].append({"name": name or kind, kind: receiver.settings} | filters)
        return receiver

    yield add
    for receiver in made:
        receiver.stop()


@pytest.fixture
def slack(gateway, channel):
    add_login(gateway, "bob", "approver")
    return channel("slack")


def whsec(key):
    return "whsec_" + base64.b64encode(key).decode()


def with_password(gateway, *arguments):
    gateway.write()
    command = [BINARY, *arguments, "--password-stdin", "--config", gateway.config_file]
    subprocess.run(command, input=PASSWORD, text=True, check=True, timeout=60)


def add_login(gateway, name, role, tenant="acme"):
    with_password(gateway, "user", "add", name, "--tenant", tenant, "--role", role)


def hold(gateway, order="A1", amount=100, **claims):
    reply = gateway.client(**claims).call("shop__refund", {"order_id": order, "amount_cents": amount})
    assert reply.decision["outcome"] == "pending", reply
    return reply.decision["hold"]


def buttons(message):
    return {each["action_id"]: each for each in message.json["blocks"][-1]["elements"]}


def texts(message):
    return [block["text"]["text"] for block in message.json["blocks"] if "text" in block]


def shown_arguments(message):
    [text] = [each for each in texts(message) if each.startswith("Arguments:\n")]
    return json.loads(html.unescape(text.removeprefix("Arguments:\n")))


def update(slack, headline):
    """Waits for the message to be rewritten under this headline."""
    updates = eventually(lambda: [m for m in slack.received("chat.update") if m.json["text"] == headline])
    return updates[-1]


def click(button, user="UBOB", team="T1", **more):
    payload = {"type": "block_actions", "team": {"id": team}, "user": {"id": user}, "channel": {"id": "C1"}}
    return urlencode({"payload": json.dumps(payload | {"actions": [button]} | more)})


def signed(body, secret=SIGNING_SECRET, age=0):
    timestamp = str(int(time.time()) - age)
    signature = hmac.new(secret.encode(), f"v0:{timestamp}:{body}".encode(), "sha256").hexdigest()
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": f"v0={signature}"}


def post(gateway, body, headers=None, name="slack"):
    headers = signed(body) if headers is None else headers
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    return fetch(f"{gateway.url}/notifications/{name}", "POST", body, headers | form).status


def told_privately(gateway, slack, button, user="UBOB", name="slack"):
    before = len(slack.received("chat.postEphemeral"))
    assert post(gateway, click(button, user), name=name) == 200
    reply = slack.wait_for(before + 1, "chat.postEphemeral").json
    assert (reply["channel"], reply["user"]) == ("C1", user)
    return reply["text"]


def is_signed(request, key=KEY):
    headers = request.headers
    content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + request.body
    signature = "v1," + base64.b64encode(hmac.digest(key, content, "sha256")).decode()
    return (
        headers["webhook-signature"] == signature
        and abs(int(headers["webhook-timestamp"]) - request.time) < 5
    )


def events(receiver):
    return [(each.json["type"], each.json["data"]["state"]) for each in receiver.requests]


def rows(gateway, table):
    with closing(sqlite3.connect(gateway.database)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def drain(gateway):
    eventually(lambda: rows(gateway, "notices") == 0)


def test_slack_approves_the_call_that_it_shows(gateway, shop, slack):
    held = hold(gateway.start())
    message = slack.wait_for(path="/api/chat.postMessage")
    assert (message.headers["Authorization"], message.json["channel"]) == (f"Bearer {TOKEN}", "C1")
    lines = {
        "Tool: shop.refund",
        "Summary: Refund order A1",
        "Asked by: alice",
        "Tenant: acme",
        "Client: agent",
    }
    assert lines <= set(texts(message))
    assert "four-eyes" in texts(message)[-1]
    assert buttons(message)["open"]["url"] == f"{gateway.url}/holds/{held}"
    assert post(gateway, click(buttons(message)["open"])) == 200
    assert not shop.calls

    assert post(gateway, click(buttons(message)["approve"])) == 200
    ended = update(slack, "Approved, and the call ran")
    assert (ended.json["channel"], ended.json["ts"], list(buttons(ended))) == ("C1", message.ts, ["open"])
    assert "Approved by bob" in texts(ended)[-1]
    assert "done" in told_privately(gateway, slack, buttons(message)["approve"])
    assert [call.arguments for call in shop.calls] == [shown_arguments(message)]
    assert [each["by"] for each in gateway.records(kind="hold", event="approved")] == ["bob"]
    drain(gateway)
    assert (rows(gateway, "receipts"), len(slack.received("chat.postMessage"))) == (0, 1)


@pytest.mark.parametrize("ending", ["Rejected", "Cancelled", "Expired", "Refused: the call did not run"])
def test_slack_message_shows_how_the_hold_ended(gateway, shop, slack, ending):
    if ending == "Expired":
        gateway.config["holds"] = {"expire": "3s"}
    held = hold(gateway.start())
    message = slack.wait_for()
    if ending == "Rejected":
        assert post(gateway, click(buttons(message)["reject"])) == 200
    elif ending == "Cancelled":
        add_login(gateway, "alice", "support")
        with_password(gateway, "holds", "cancel", held, "--as", "alice")
    elif ending != "Expired":
        gateway.run("revoke", "tool", "shop.refund")
    ended = update(slack, ending)
    assert (ended.json["ts"], list(buttons(ended))) == (message.ts, ["open"])
    assert not shop.calls


def test_only_a_fresh_signed_click_from_the_workspace_counts(gateway, shop, slack, channel):
    channel("webhook")
    hold(gateway.start())
    approve = buttons(slack.wait_for())["approve"]
    body = click(approve)
    forgeries = [
        {},
        signed(body, secret="another secret"),
        signed(body, age=310),
        signed(body, age=-310),
        signed(click(approve, "UEVE")),
        signed(body) | {"X-Slack-Request-Timestamp": str(-(2**63))},
        signed(body) | {"X-Slack-Signature": "v0="},
    ]
    assert [post(gateway, body, headers) for headers in forgeries] == [401] * len(forgeries)
    assert post(gateway, click(approve, team="T2")) == 403
    assert post(gateway, click(approve, filler="x" * 300_000)) == 413
    assert post(gateway, "payload=%7B") == 400
    assert [post(gateway, body, name=name) for name in ("nobody", "webhook")] == [404, 404]
    assert not gateway.records(kind="hold", event="approved")
    assert post(gateway, body, signed(body, age=280)) == 200
    eventually(lambda: shop.calls)


def test_person_who_may_not_answer_is_told_why(gateway, shop, slack):
    add_login(gateway, "alice", "approver")
    add_login(gateway, "eve", "approver", tenant="globex")
    add_login(gateway, "dan", "auditor")
    hold(gateway.start())
    approve, reject, _ = buttons(slack.wait_for()).values()
    reasons = {
        "USTRANGER": "not mapped",
        "UGONE": "does not exist",
        "UALICE": "other than the caller",
        "UEVE": "not one that your login may answer",
        "UDAN": "another role",
    }
    for user, reason in reasons.items():
        assert reason in told_privately(gateway, slack, approve, user)
    assert "not yours to reject" in told_privately(gateway, slack, reject, "UDAN")
    assert not shop.calls
    assert post(gateway, click(approve)) == 200
    eventually(lambda: shop.calls)


def test_click_is_answered_in_time_and_its_urls_are_not_fetched(gateway, slack, channel):
    elsewhere = channel("webhook", tenants=["nobody"])
    hold(gateway.start())
    approve = buttons(slack.wait_for())["approve"]
    slack.answer = slack.hang
    started = time.monotonic()
    assert post(gateway, click(approve, "USTRANGER", response_url=elsewhere.url)) == 200
    assert time.monotonic() - started < 3
    slack.wait_for(path="chat.postEphemeral")
    assert not elsewhere.requests


def test_button_works_only_in_its_own_channel(gateway, shop, slack, channel):
    other = channel("slack", "other")
    hold(gateway.start())
    approve = buttons(slack.wait_for())["approve"]
    assert "not made for this channel" in told_privately(gateway, other, approve, name="other")
    assert not shop.calls
    assert (
        post(gateway, click(buttons(other.wait_for(path="chat.postMessage"))["approve"]), name="other") == 200
    )
    eventually(lambda: shop.calls)


@pytest.mark.parametrize("order", ["x" * 3000, "&" * 700, "😀" * 1600, f"see {TOKEN}"], ids=range(4))
def test_what_is_not_shown_whole_cannot_be_approved_in_slack(gateway, shop, slack, order):
    hold(gateway.start(), order)
    message = slack.wait_for()
    assert list(buttons(message)) == ["reject", "open"]
    assert all(len(text.encode("utf-16-le")) <= 6000 for text in texts(message))
    assert TOKEN.encode() not in message.body
    assert "not made for" in told_privately(
        gateway, slack, buttons(message)["reject"] | {"action_id": "approve"}
    )
    assert not shop.calls
    hold(gateway, "x" * 2900)
    assert "approve" in buttons(slack.wait_for(2, "chat.postMessage"))


def test_new_reason_reopens_the_hold_and_outdates_the_button(gateway, shop, slack, channel):
    webhook, teams = channel("webhook"), channel("teams")
    finance = channel("slack", "finance", roles=["finance"])
    add_login(gateway, "fay", "finance")
    hold(gateway.start())
    old = buttons(slack.wait_for())["approve"]
    drain(gateway)
    assert not finance.requests
    with gateway.reloading():
        gateway.add_rule("approve", name="money", tools=["shop.refund"], by="finance")
    assert post(gateway, click(old)) == 200
    reopened = update(slack, "A call waits for a person")
    assert "money" in texts(reopened)[-1]
    assert "new reason" in told_privately(gateway, slack, old, "UFAY")
    teams.wait_for(2)
    assert not shop.calls
    assert post(gateway, click(buttons(finance.wait_for())["approve"], "UFAY"), name="finance") == 200
    webhook.wait_for(3)
    assert events(webhook) == [
        ("hold.opened", "pending"),
        ("hold.reopened", "pending"),
        ("hold.ended", "done"),
    ]
    assert len(shop.calls) == 1


def test_unknown_outcome_and_its_settling_are_announced(gateway, shop, slack, channel):
    webhook = channel("webhook")
    shop.handlers["refund"] = shop.die
    held = hold(gateway.start())
    assert post(gateway, click(buttons(slack.wait_for())["approve"])) == 200
    update(slack, "Approved and sent, but the outcome is unknown")
    with_password(gateway, "holds", "settle", held, "--ran", "--as", "bob")
    assert "By: bob" in texts(update(slack, "Settled"))
    webhook.wait_for(3)
    assert events(webhook)[1:] == [("hold.ended", "unknown"), ("hold.settled", "settled")]


def test_markup_stays_text_in_slack(gateway, slack):
    hold(gateway.start(), MARKUP, sub="<!here>\nTool: other", client_id="<https://a.example|agent>")
    message = slack.wait_for()
    assert not any(mark in message.body.decode() for mark in ["<", ">", "\u202e", "mrkdwn"])
    assert shown_arguments(message)["order_id"] == MARKUP
    assert "Asked by: &lt;!here&gt;\\nTool: other" in texts(message)
    kinds = {(block["text"]["type"], block["text"]["emoji"]) for block in message.json["blocks"][:-1]}
    assert kinds == {("plain_text", False)}
    assert message.json["text"] == "A call waits for a person"


def test_teams_card_opens_the_hold_and_markup_stays_text(gateway, channel):
    teams = channel("teams")
    held = hold(gateway.start(), MARKUP + "語" * 50_000, sub="{" * 200, client_id="😀" * 200)
    request = teams.wait_for()
    assert request.path == "/invoke?sig=secret-of-the-workflow"
    [attachment] = request.json["attachments"]
    assert (request.json["type"], attachment["contentType"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
    )
    [action] = attachment["content"]["actions"]
    assert (action["type"], action["url"]) == ("Action.OpenUrl", f"{gateway.url}/holds/{held}")
    headline, *lines = attachment["content"]["body"]
    assert headline["text"] == "A call waits for a person"
    runs = [run for line in lines for run in line["inlines"]]
    assert {run["type"] for run in runs} == {"TextRun"}
    text = "".join(run["text"] for run in runs)
    assert all(each in text for each in ["shop.refund", "four-eyes", "[x](https://a.example)", "\\u202e"])
    assert not set(text) & set("{}<>\u202e")
    assert len(request.body) < 28_000


def test_webhook_is_signed_and_carries_only_the_content_it_asks_for(gateway, shop, shop_config, channel):
    shop.handlers["get_order"] = lambda _: text_result('{"captured": 20000, "password": "hunter2"}')
    shop_config["tools"]["refund"]["facts"] = {
        "order": {"tool": "get_order", "args": {"order_id": "args.order_id"}}
    }
    thin, full = channel("webhook"), channel("webhook", "full")
    full.settings["include"] = ["summary", "arguments", "facts"]
    add_login(gateway, "bob", "approver")
    held = hold(gateway.start(), "private-order", 2**63 - 1)
    with_password(gateway, "holds", "reject", held, "--as", "bob")
    opened, ended = thin.wait_for(1), thin.wait_for(2)
    assert events(thin) == [("hold.opened", "pending"), ("hold.ended", "rejected")]
    assert is_signed(opened)
    assert is_signed(ended)
    assert opened.headers["webhook-id"] != ended.headers["webhook-id"]
    expected = {"id": held, "tool": "shop.refund", "user": "alice", "tenant": "acme", "ended_by": "bob"}
    assert expected.items() <= ended.json["data"].items()
    assert not any(word in opened.body + ended.body for word in [b"private-order", b"captured"])

    data = full.wait_for().json["data"]
    assert data["arguments"] == {"order_id": "private-order", "amount_cents": 2**63 - 1}
    assert (data["summary"], data["facts"]["order"]["captured"]) == ("Refund order private-order", 20000)
    assert b"hunter2" not in full.wait_for().body
    hold(gateway, "x" * 70_000)
    assert full.wait_for(3).json["data"]["omitted"] == ["arguments"]


def test_channel_stays_within_its_tenants_and_roles(gateway, channel):
    gateway.add_rule("approve", tools=["shop.refund"], when="args.amount_cents > 1000", by="finance")
    everything, acme = channel("webhook"), channel("webhook", "acme", tenants=["acme"])
    finance = channel("webhook", "finance", tenants=["acme"], roles=["finance"])
    gateway.start()
    holds = [hold(gateway, amount=5000, tenant=tenant) for tenant in ("globex", None, "acme")] + [
        hold(gateway)
    ]
    drain(gateway)
    heard = [[each.json["data"]["id"] for each in to.requests] for to in (everything, acme, finance)]
    assert heard == [holds, holds[2:], holds[2:3]]


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_quietens_the_whole_channel(gateway, channel, form):
    webhook = channel("webhook")

    def limit(request):
        after = "3" if form == "seconds" else formatdate(request.time + 4, usegmt=True)
        return (429, {"Retry-After": after}, {}) if len(webhook.requests) == 1 else None

    webhook.answer = limit
    hold(gateway.start())
    hold(gateway, "A2")
    drain(gateway)
    first, *later = webhook.requests
    assert min(each.time for each in later) - first.time >= 2.9
    [again] = [each for each in later if each.headers["webhook-id"] == first.headers["webhook-id"]]
    assert again.body == first.body
    assert is_signed(again)


def test_refused_message_is_retried_until_its_hold_is_over_and_blocks_no_other(gateway, slack):
    refusal = 200, {}, {"ok": False, "error": f"invalid_blocks {TOKEN}"}
    slack.answer = lambda request: refusal if b"unlucky" in request.body else None
    held = hold(gateway.start(), "unlucky")
    hold(gateway, "fine")
    slack.wait_for(3)
    assert [b"unlucky" in each.body for each in slack.requests[:3]] == [True, False, True]
    with_password(gateway, "holds", "reject", held, "--as", "bob")
    drain(gateway)
    assert "invalid_blocks" in gateway.log
    assert TOKEN not in gateway.log


def test_notices_survive_kill(gateway, slack, channel):
    webhook = channel("webhook")
    webhook.answer = webhook.hang
    held = hold(gateway.start())
    message, lost = slack.wait_for(), webhook.wait_for()
    eventually(lambda: rows(gateway, "receipts"))
    gateway.kill()
    with_password(gateway, "holds", "reject", held, "--as", "bob")
    webhook.answer = lambda _: None
    gateway.serve()
    drain(gateway)
    assert events(webhook)[1:] == [("hold.opened", "pending"), ("hold.ended", "rejected")]
    assert webhook.requests[1].headers["webhook-id"] == lost.headers["webhook-id"]
    assert update(slack, "Rejected").json["ts"] == message.ts
    assert len(slack.received("chat.postMessage")) == 1


def test_slow_or_dead_channel_delays_nothing(gateway, channel):
    slow, dead, good = channel("webhook", "slow"), channel("teams"), channel("webhook")
    slow.answer = slow.hang
    dead.stop()
    gateway.start()
    started = time.monotonic()
    for order in range(10):
        hold(gateway, str(order))
    good.wait_for(10)
    eventually(lambda: "cannot notify teams" in gateway.log)
    assert gateway.stop() == 0
    assert time.monotonic() - started < 8
    assert len(slow.requests) == 1
    assert "secret-of-the-workflow" not in gateway.log
    assert len(gateway.run("holds", "list", "--json").stdout.splitlines()) == 10


def test_channels_and_their_secrets_reload(gateway, channel):
    held = hold(gateway.start())
    assert rows(gateway, "notices") == 0
    key_file = gateway.folder / "webhook.key"
    replace_text(key_file, whsec(KEY) + "\r\n")
    with gateway.reloading():
        webhook = channel("webhook")
        webhook.settings["secret"] = "${file:webhook.key}"
    assert webhook.wait_for().json["data"]["id"] == held
    with gateway.reloading("reload failed"):
        replace_text(key_file, "not a key")
    hold(gateway, "A2")
    assert is_signed(webhook.wait_for(2))
    with gateway.reloading():
        replace_text(key_file, whsec(KEY[::-1]))
    hold(gateway, "A3")
    assert is_signed(webhook.wait_for(3), KEY[::-1])
    with gateway.reloading():
        gateway.config["notifications"] = []
    eventually(lambda: rows(gateway, "channels") == 0)
    hold(gateway, "A4")
    assert (rows(gateway, "notices"), len(webhook.requests)) == (0, 3)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"teams": {"url": "http://teams.example/hidden-value"}}, "must be HTTPS"),
        ({"teams": {"url": "${NO_SUCH_URL}"}}, "NO_SUCH_URL, which is not set"),
        ({"teams": {"uri": "https://teams.example/hidden-value"}}, "did you mean `url`"),
        ({"teams": None}, "exactly one of"),
        ({"webhook": {"url": "https://a.example", "secret": "${KEY}"}}, "exactly one of"),
        ({"teams": None, "webhook": {"url": "https://a.example", "secret": "hidden-value"}}, "24 to 64"),
        ({"name": "first"}, "also named `first`"),
        ({"name": "a/b"}, "not a valid channel name"),
        ({"tenants": []}, "would hear nothing"),
    ],
)
def test_check_names_what_is_wrong_with_a_channel(gateway, change, complaint):
    good = {"name": "first", "teams": {"url": "https://teams.example/hidden-value"}}
    gateway.config["notifications"] = [good]
    gateway.review()
    gateway.run("check")
    bad = good | {"name": "second"} | change
    gateway.config["notifications"].append({key: value for key, value in bad.items() if value is not None})
    output = gateway.run("check", status=2).output
    assert complaint in output
    assert "hidden-value" not in output
