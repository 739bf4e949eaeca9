"""People answer holds in Chromium."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from support.browser import DESKTOP, PHONE, button, log_in, scrolls_sideways
from support.holds import (
    PASSWORD,
    PER_ORDER,
    Gate,
    Person,
    add_limit,
    held,
    hold_refunds,
    look_up_orders,
    refund,
    refunds,
    state,
    wait_for_state,
)
from support.machine import NODE, SUPPORT
from support.mock import tool

MARKUP = (
    '<img src=x onerror="document.title=1"><script>document.title=1</script></dd><button>Approve</button>'
)


@pytest.fixture
def gateway(gateway, shop, shop_config):
    """A refund needs a confirmation, and above 20.00 finance too."""
    shop.define(tool("refund", order_id="string", amount_cents="integer", tenant_id="string", note={}))
    hold_refunds(gateway, shop)
    look_up_orders(gateway, shop)
    shop_config["tools"]["refund"] |= {
        "bind": {"tenant_id": "user.tenant"},
        "summary": "Refund {args.order_id}",
    }
    add_limit(gateway, "large", **PER_ORDER, max=2000, then="approve", by="finance")
    add_limit(gateway, "captured", **PER_ORDER, max="facts.order.captured_cents")
    return gateway


@pytest.fixture
def visit(gateway, new_page):
    """Makes a login, and opens a page with it."""

    def visit(path, name="fiona", roles=("approver", "finance"), tenant="acme", **options):
        Person(gateway, name, *roles, tenant=tenant)
        return log_in(new_page(**options), gateway.url + path, name, PASSWORD)

    return visit


def with_note(client, note):
    return held(client.call("shop__refund", {"order_id": "A-1", "amount_cents": 5000, "note": note}))


@pytest.mark.parametrize(
    ("sdk", "mode", "way"),
    [
        ("typescript", "auto", "task"),
        *[
            (sdk, mode, way)
            for sdk in ["typescript", "python"]
            for mode in ["auto", "legacy"]
            for way in ["elicitation", "result"]
        ],
    ],
)
def test_an_official_client_asks_and_a_second_person_approves(gateway, shop, visit, sdk, mode, way):
    gateway.config["holds"]["wait"] = "50s"
    gateway.start()
    cents = 1500 if way == "elicitation" else 18400
    call = {"name": "shop__refund", "arguments": {"order_id": "A-1", "amount_cents": cents}}
    job = {
        "mode": mode,
        "way": way,
        "url": f"{gateway.url}/mcp",
        "token": gateway.issuer.token(),
        "call": call,
    }
    program = (
        [NODE, SUPPORT / "asker.mjs"] if sdk == "typescript" else [sys.executable, "-P", SUPPORT / "asker.py"]
    )
    with subprocess.Popen([*program, json.dumps(job)], stdout=subprocess.PIPE) as agent:
        try:
            told = json.loads(agent.stdout.readline())
            assert told["way"] == way
            page = visit(told["url"].removeprefix(gateway.url))
            assert refunds(shop) == []
            button(page, "Approve").click()
            result = json.loads(agent.communicate(timeout=60)[0])
        finally:
            agent.kill()
    assert result["content"] == [{"type": "text", "text": "Refunded."}]
    assert refunds(shop) == [cents]
    expect(page.locator("#state")).to_contain_text("Ran")


def test_the_page_shows_what_a_decision_needs(gateway, visit):
    client = gateway.start().client()
    assert client.call("shop__echo").ok
    assert gateway.client(sub="bob").call("shop__get_order", {"order_id": "A-1"}).ok
    arguments = b'{"order_id":"A-1","amount_cents":18400,"note":[12345678901234567890123,1.10]}'
    page = visit(f"/holds/{held(client.call('shop__refund', arguments))}")
    wanted = {
        "main > header": ["Refund A-1", "alice", "acme", "agent", "shop.refund", "expires in"],
        ".arguments": ["18400 184.00", "12345678901234567890123", "1.10", "tenant_id"],
        "[aria-labelledby=facts]": ["20000 200.00"],
        "#reasons": [
            "“large”",
            "“finance”",
            "164.00 over",
            "16.00 left",
            "suggests that it cannot be undone",
        ],
    }
    for part, texts in wanted.items():
        for text in texts:
            expect(page.locator(part)).to_contain_text(text)
    expect(page.locator(".earlier code")).to_have_text(["shop.echo"])


def test_each_person_gets_only_their_own_buttons(gateway, shop, visit):
    path = f"/holds/{held(refund(gateway.start().client(), 5000))}"
    expect(visit(path, "audrey", ["auditor"]).locator("main button")).to_have_count(0)
    alice = visit(path, "alice", ["finance"])
    button(alice, "Approve").click()
    expect(alice.locator("#reasons")).to_contain_text("Approved by alice")
    expect(alice.locator("main button")).to_have_text(["Cancel", "Reject"])
    outsider = visit("/", "gus", tenant="globex")
    expect(outsider.locator("#count")).to_have_text("Nothing needs you.")
    assert outsider.goto(gateway.url + path).status == 404
    button(alice, "Cancel").click()
    expect(alice.locator("#state")).to_contain_text("Cancelled")
    assert refunds(shop) == []


def test_rejecting_by_keyboard_without_javascript(gateway, shop, visit):
    client = gateway.start().client()
    page = visit(f"/holds/{held(refund(client))}", java_script_enabled=False)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    for key in ["Enter", "Tab"]:
        page.keyboard.press(key)
    page.keyboard.type("Wrong order\n")
    expect(page.locator("#state")).to_contain_text("Rejected")
    assert "Wrong order" in refund(client).text
    assert refunds(shop) == []


def test_a_repeat_links_to_the_call_that_ran(gateway, visit):
    client = gateway.start().client()
    first = held(refund(client))
    Person(gateway, "bob", "approver").run(first)
    assert refund(client).ok
    page = visit(f"/holds/{held(refund(client))}")
    page.get_by_role("link", name="See that call").click()
    expect(page).to_have_url(f"{gateway.url}/holds/{first}")


def test_settling_an_unknown_outcome(gateway, shop, visit):
    gate = shop.handlers["refund"] = Gate()
    hold = held(refund(gateway.start().client()))
    assert Person(gateway, "bob", "approver").approve(hold)
    gate.wait()
    gateway.kill()
    gate.open()
    wait_for_state(gateway.serve(), hold, "unknown")
    page = visit("/")
    page.get_by_role("link", name="Outcome unknown").click()
    page.get_by_label("How you know").fill("Not in the ledger")
    page.keyboard.press("Enter")
    assert state(gateway, hold) == "unknown"
    button(page, "It did not run").click()
    expect(page.locator("#state")).to_contain_text("Settled")
    assert gateway.records(event="settled_not_run")[0]["note"] == "Not in the ledger"


def test_the_inbox_is_live_until_the_session_ends(gateway, visit):
    client = gateway.start().client()
    page = visit("/")
    expect(page).to_have_title("Inbox · Countersign")
    hold = held(refund(client))
    expect(page).to_have_title("(1) Inbox · Countersign")
    expect(page.get_by_label("Needs you")).to_contain_text("Refund A-1")
    Person(gateway, "bob", "approver").run(hold)
    expect(page.get_by_label("Recent")).to_contain_text("Ran")
    gateway.run("revoke", "user", "fiona")
    expect(page.get_by_role("alert")).to_contain_text("out of date")


def test_a_form_in_use_is_not_replaced(gateway, visit):
    hold = held(refund(gateway.start().client()))
    page = visit(f"/holds/{hold}")
    page.get_by_label("Reason to reject").fill("Half a thou")
    Person(gateway, "bob", "approver").run(hold)
    expect(page.get_by_role("alert")).to_contain_text("has changed")
    expect(page.get_by_label("Reason to reject")).to_have_value("Half a thou")
    button(page, "Reject").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")


def test_an_approval_covers_only_the_reasons_that_were_shown(gateway, shop, visit):
    hold = held(refund(gateway.start().client()))
    page = visit(f"/holds/{hold}", java_script_enabled=False)
    with gateway.reloading():
        gateway.add_rule("approve", tools=["shop.refund"], by="finance")
    Person(gateway, "bob", "approver").run(hold, until="pending")
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("a new reason")
    assert refunds(shop) == []
    button(page, "Approve").click()
    wait_for_state(gateway, hold, "done")


def test_markup_and_hidden_characters_stay_visible_text(gateway, shop_config, visit):
    shop_config["tools"]["refund"]["summary"] = "{args.note.text}"
    client = gateway.start().client(sub=f"eve\u202e{MARKUP}", client_id=MARKUP)
    hold = with_note(client, {"text": MARKUP, f"\u200b{MARKUP}": "pay \u202eevil\U000e0041\x1b[2J"})
    page = visit("/")
    for path in ["/", f"/holds/{hold}"]:
        page.goto(gateway.url + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main script")).to_have_count(0)
        assert not set(page.content()) & set("\u202e\u200b\U000e0041\x1b")
    expect(page.locator(".arguments mark")).to_have_text([r"\u200b", r"\u202e", r"\udb40\udc41\u001b"])
    expect(button(page, "Approve")).to_have_count(1)
    for command in [["list"], ["list", "--json"], ["show", hold]]:
        printed = gateway.run("holds", *command).stdout
        assert r"eve\u202e" in printed
        assert not set(printed) & set("\u202e\u200b\U000e0041\x1b")


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_long_values_hide_nothing(gateway, visit, viewport):
    note = {"wide": "W" * 50_000, "tall": "\n" * 5000, "k" * 5000: 1, "to": "mallory"}
    page = visit(f"/holds/{with_note(gateway.start().client(), note)}", viewport=viewport)
    assert not scrolls_sideways(page)
    expect(button(page, "Approve")).to_be_in_viewport(ratio=1)
    expect(page.locator(".arguments")).to_contain_text("50000 characters")
    arguments = page.locator(".arguments").bounding_box()
    assert page.locator("[aria-labelledby=facts]").bounding_box()["y"] <= arguments["y"]
    assert page.get_by_text("mallory").bounding_box()["y"] - arguments["y"] < 1000


def test_a_page_on_another_port_can_neither_post_nor_frame(gateway, shop, visit, browser):
    hold = held(refund(gateway.start().client()))
    page = visit(f"/holds/{hold}")
    # Even with the real form, token included.
    form = page.locator("form[action$=approve]").evaluate("form => form.outerHTML")
    html = form.replace('action="', f'action="{gateway.url}') + f'<iframe src="{page.url}"></iframe>'

    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + html.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site, browser.new_context() as context:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        context.add_cookies(page.context.cookies())
        other = context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
        assert "Refund A-1" not in other.frames[1].content()
        button(other, "Approve").click()
        expect(other.get_by_role("alert")).to_contain_text("another site")
    assert (state(gateway, hold), refunds(shop)) == ("pending", [])
    button(page, "Approve").click()
    wait_for_state(gateway, hold, "done")


def test_an_open_page_follows_the_facts_of_a_reopened_hold(gateway, shop, visit):
    orders = look_up_orders(gateway, shop)
    gateway.add_rule(
        "approve", tools=["shop.refund"], when="facts.order.customer == 'Somebody else'", by="finance"
    )
    hold = held(refund(gateway.start().client()))
    page = visit(f"/holds/{hold}", roles=["auditor", "finance"])
    expect(page.locator("#looked-up")).to_contain_text("Zebedee")
    orders["A-1"]["customer"] = "Somebody else"
    assert Person(gateway, "alice").approve(hold)
    expect(button(page, "Approve")).to_be_visible()
    expect(page.locator("#looked-up")).to_contain_text("Somebody else")
