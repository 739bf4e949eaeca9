"""Logging in through an identity provider: a real one, then one that misbehaves."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from support.browser import button
from support.console import Visitor, add_user
from support.holds import add_limit, held, hold_refunds, refund, refunds, wait_for_state
from support.issuer import Issuer, Key
from support.provider import Provider


def test_a_real_provider_lets_an_approver_in(gateway, shop, new_page):
    provider = Provider()
    hold_refunds(gateway, shop)
    gateway.config["identity"]["issuers"].append(provider.config)
    login = {"issuer": provider.url, "client_id": "console", "client_secret": "${SECRET}", "scopes": ["work"]}
    gateway.config["console"] = {"login": login}
    assert "SECRET, which is not set" in gateway.run("check", status=2).output
    gateway.env["SECRET"] = "s3cret+/ %"
    reply = refund(gateway.start().client())
    page = new_page()
    with provider.running("first", gateway.url):
        page.goto(reply.decision["url"])
        page.get_by_role("link", name="single sign-on").click()
        expect(page).to_have_url(reply.decision["url"])
    button(page, "Approve").click()
    wait_for_state(gateway, held(reply), "done")
    assert refunds(shop) == [100]
    [record] = gateway.records(event="logged_in")
    assert record["caller"] == {
        "issuer": provider.url,
        "subject": "olga",
        "tenant": "acme",
        "roles": ["approver"],
    }


class ScriptedProvider(ThreadingHTTPServer):
    """Hands out whatever ID token the test wants."""

    def __init__(self, gateway):
        super().__init__(("127.0.0.1", 0), Endpoints)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.issuer = Issuer(gateway.folder / "provider.json", "console", self.url)
        self.id_token = None

    def log_in(self, visitor, answer=None, key=None, back_in=None, **claims):
        asked = dict(parse_qsl(urlsplit(visitor.get("/login/openid").headers["Location"]).query))
        usual = {"sub": "olga", "roles": ["approver"], "nonce": asked["nonce"]}
        self.id_token = (key or self.issuer.key).sign(self.issuer.claims(**usual | claims), typ="JWT")
        query = {"state": asked["state"], "code": "c", "iss": self.url} | (answer or {})
        visitor = back_in or visitor
        visitor.get("/login/callback?" + urlencode({name: value for name, value in query.items() if value}))
        return visitor.is_in


class Endpoints(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        endpoints = {"authorization_endpoint": f"{url}/auth", "token_endpoint": f"{url}/token"}
        self.answer({"issuer": url, "authorization_response_iss_parameter_supported": True} | endpoints)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer({"id_token": self.server.id_token})

    def answer(self, document):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(document).encode())


@pytest.fixture
def provider(gateway):
    with ScriptedProvider(gateway) as provider:
        threading.Thread(target=provider.serve_forever, args=[0.02], daemon=True).start()
        gateway.config["identity"]["issuers"].append(provider.issuer.config)
        gateway.config["console"] = {"login": {"issuer": provider.url, "client_id": "console"}}
        yield provider
        provider.shutdown()


def test_each_flaw_in_an_answer_keeps_the_person_out(gateway, provider):
    provider.issuer.config["tenants"] = ["acme"]
    gateway.start()
    flaws = [
        ({"answer": {"state": "another"}}, "not for the login"),
        ({"answer": {"iss": "https://other.example"}}, "name the issuer"),
        ({"answer": {"iss": None}}, "name the issuer"),
        ({"answer": {"code": None, "error": "access_denied"}}, "access_denied"),
        ({"back_in": Visitor(gateway)}, "began no login"),
        ({"key": Key("forged")}, "forged"),
        ({"nonce": "another"}, "as nonce"),
        ({"nonce": None}, "as nonce"),
        ({"iss": "https://other.example"}, "as iss"),
        ({"aud": "agent"}, "as aud"),
        ({"aud": ["console", "agent"]}, "as azp"),
        ({"azp": "agent"}, "as azp"),
        ({"exp": 1}, "as exp"),
        ({"tenant": "globex"}, "as tenant"),
    ]
    for flaw, _ in flaws:
        assert not provider.log_in(Visitor(gateway), **flaw), flaw
    for (_, cause), record in zip(flaws, gateway.records(event="failed"), strict=True):
        assert cause in record["detail"]
    assert provider.log_in(Visitor(gateway))


def test_staff_are_only_those_whom_the_operator_names(gateway, shop, provider):
    hold_refunds(gateway, shop)
    path = f"/holds/{held(refund(gateway.start().client()))}"
    olga, claims = Visitor(gateway), {"tenant": None, "roles": ["approver", "platform"]}
    assert provider.log_in(olga, **claims)
    assert olga.get(path).status == 404
    with gateway.reloading():
        gateway.config["console"]["login"]["staff"] = ["platform"]
    assert not olga.is_in
    assert provider.log_in(olga, **claims)
    assert olga.get(path).status == 200
    gateway.run("revoke", "user", "olga")
    assert not olga.is_in
    assert not provider.log_in(olga, **claims)


def test_a_flood_of_failures_leaves_few_records(gateway, provider):
    visitor = Visitor(gateway.start())
    assert {visitor.get("/login/callback").status for _ in range(300)} == {401}
    assert 30 <= len(gateway.records(event="failed")) < 70


def test_the_issuer_must_be_a_configured_one(gateway):
    gateway.config["console"] = {"login": {"issuer": "https://other.example", "client_id": "console"}}
    assert "not among `identity.issuers`" in gateway.run("check", status=2).output


def test_a_linked_subject_is_no_second_person(gateway, shop, provider):
    hold_refunds(gateway, shop)
    add_limit(gateway, "any", max=0, then="approve")
    hold = held(refund(gateway.start().client()))
    linked, olga = Visitor(gateway), Visitor(gateway)
    assert provider.log_in(linked, sub="00u1")
    assert provider.log_in(olga)
    add_user(gateway, "alice", "--tenant", "acme", "--link", "00u1")
    shown = json.dumps(olga.get(f"/api/holds/{hold}").message["needs"])
    for visitor in [linked, olga]:
        assert not refunds(shop)
        visitor.post(f"/holds/{hold}/approve", csrf=visitor.csrf, shown=shown)
    wait_for_state(gateway, hold, "done")
    assert [record["by"] for record in gateway.records(event="approved")] == ["olga"]


def test_an_auditor_without_a_tenant_does_not_see_staff_log_in(gateway, provider):
    add_user(gateway.start(), "root", "--role", "admin")
    olga = Visitor(gateway)
    assert provider.log_in(olga, tenant=None, roles=["auditor"])
    records = olga.get("/api/activity?kind=login").message["records"]
    assert [record["caller"]["subject"] for record in records] == ["olga"]
