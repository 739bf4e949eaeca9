"""Local logins, their sessions, and the guards around every page."""

import http.client
import json
import os
import pty
import ssl
import termios
import time

import pytest

from support.console import Visitor, add_user, api
from support.holds import PASSWORD, Person, at_once, held, hold_refunds, post, refund, refunds, state
from support.machine import BINARY, eventually
from test_listener import write_certificate


@pytest.fixture
def gateway(gateway, shop):
    hold_refunds(gateway, shop)
    return gateway


@pytest.fixture
def bob(gateway):
    """An approver, logged in to a running gateway."""
    add_user(gateway.start(), "bob", "--role", "approver")
    visitor = Visitor(gateway)
    assert visitor.log_in("bob").status == 303
    return visitor


def guess(gateway, name, password="not the password"):
    return post(gateway, "/api/login", {"name": name, "password": password})


def test_the_first_login(gateway):
    visitor = Visitor(gateway.start())
    assert visitor.get("/").headers["Location"] == "/login?next=%2F"
    assert b"countersign user add" in visitor.get("/login").body
    assert "12 to" in add_user(gateway, "bob", password="too short", status=2).output
    assert "--password-stdin" in gateway.run("user", "add", "bob", status=2).output
    add_user(gateway, "bob", "--tenant", "acme", password=f"\ufeff{PASSWORD}\r\n")
    assert "exists" in add_user(gateway, "bob", password="another password", status=1).output
    assert json.loads(gateway.run("user", "list", "--json").stdout)["tenant"] == "acme"
    assert b"countersign user add" not in visitor.get("/login").body
    assert visitor.log_in("bob").status == 303
    assert visitor.is_in
    stored = b"".join(file.read_bytes() for file in gateway.database.parent.iterdir())
    assert not any(secret.encode() in stored for secret in [PASSWORD, "argon2", *visitor.cookies.values()])


def test_the_prompt_does_not_echo(gateway):
    gateway.start()
    pid, terminal = pty.fork()
    if not pid:
        os.execv(BINARY, [BINARY, "user", "add", "bob", "--config", gateway.config_file])
    screen = b""
    for prompt in [b"New password: ", b"Again: ", b"can log in"]:
        while prompt not in screen:
            screen += os.read(terminal, 1000)
        if prompt.endswith(b": "):
            eventually(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO)
            os.write(terminal, f"{PASSWORD}\n".encode())
    assert os.waitpid(pid, 0)[1] == 0
    os.close(terminal)
    assert PASSWORD.encode() not in screen
    assert guess(gateway, "bob", PASSWORD).status == 200


def test_an_unknown_name_looks_like_a_wrong_password(gateway, bob):
    assert guess(gateway, "bob").body == guess(gateway, "a password in the wrong field").body
    failures = gateway.records(kind="login", event="failed")
    assert [each["reason"] for each in failures] == ["wrong_password", "unknown_name"]
    assert "wrong field" not in json.dumps(failures)
    assert gateway.records(kind="login", event="logged_in")[0]["caller"]["subject"] == "bob"


def test_guesses_wait_longer_and_longer_everywhere_but_in_a_known_browser(gateway, bob):
    hold = held(refund(gateway.client()))
    statuses = at_once([lambda: guess(gateway, "bob").status] * 12)
    assert sorted(statuses) == [401] * 5 + [429] * 7
    for _ in range(2):
        eventually(lambda: guess(gateway, "bob").status == 401, interval=0.2)
    assert guess(gateway.restart(), "bob", PASSWORD).status == 429
    approve = ["holds", "approve", hold, "--as", "bob", "--password-stdin"]
    assert "too many" in gateway.run(*approve, input=PASSWORD, status=1).output
    assert Visitor(gateway).log_in("bob").status == 429
    assert bob.log_in("bob").status == 303
    eventually(lambda: guess(gateway, "bob", PASSWORD).status == 200, interval=0.2)
    gateway.run(*approve, input=PASSWORD)


def test_one_address_cannot_try_name_after_name(gateway, bob):
    statuses = [guess(gateway, f"user-{number}").status for number in range(22)]
    assert statuses[:20] == [401] * 20
    assert 429 in statuses[20:]


@pytest.mark.parametrize(
    "command",
    [["user", "remove", "bob"], ["user", "password", "bob", "--password-stdin"], ["revoke", "user", "bob"]],
    ids=["removed", "new password", "revoked"],
)
def test_sessions_and_their_streams_end_for_good(gateway, bob, command):
    token = guess(gateway, "bob", PASSWORD).message["token"]
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=3)
    connection.request("GET", "/events", headers={"Authorization": f"Bearer {token}"})
    stream = connection.getresponse()
    assert stream.readline() == b"data: changed\n"
    assert stream.status == api(gateway, "/api/holds", token).status == 200
    gateway.run(*command, input="a brand new password")
    assert not bob.is_in
    assert api(gateway, "/api/holds", token).status == guess(gateway, "bob", PASSWORD).status == 401
    assert stream.read() == b"\n"
    connection.close()
    gateway.run("restore", "user", "bob", status=None)
    add_user(gateway, "bob", status=None)
    assert not bob.is_in


def test_logging_out_ends_the_session_itself(gateway, bob):
    copy = Visitor(gateway)
    copy.cookies |= bob.cookies
    assert copy.is_in
    assert bob.post("/logout", csrf=bob.csrf).status == 303
    assert not copy.is_in


def test_sessions_expire_idle_or_not(gateway):
    gateway.config["console"] = {"idle": "2s", "session": "7s"}
    add_user(gateway.start(), "bob")
    busy, idle = Visitor(gateway), Visitor(gateway)
    assert idle.log_in("bob").status == busy.log_in("bob").status == 303
    for _ in range(7):
        time.sleep(0.5)
        idle.get("/", {"Countersign-Unattended": "1"})
        assert busy.is_in
    assert not idle.is_in
    eventually(lambda: not busy.is_in, timeout=5, interval=0.2)


def test_no_mcp_caller_opens_anything(gateway, shop):
    gateway.config["identity"]["anonymous"] = {"user": "bob", "tenant": "acme", "roles": ["approver"]}
    hold = held(refund(gateway.start().client()))
    bob = Person(gateway, "bob", "approver")
    own = gateway.run("token", "create", "--user", "bob", "--role", "approver").stdout.strip()
    for token in [None, own, gateway.issuer.token(sub="bob", roles=["approver", "admin"])]:
        assert api(gateway, "/api/holds", token).status == 401
        assert api(gateway, f"/holds/{hold}", token).status in (303, 401)
        assert api(gateway, f"/api/holds/{hold}/approve", token, "POST").status == 401
    assert gateway.client_with(bob.token).request("tools/list").status == 401
    assert refunds(shop) == []
    bob.run(hold)


def test_a_change_needs_this_origin_and_this_sessions_token(gateway, bob):
    hold = held(refund(gateway.client()))
    path, other = f"/holds/{hold}/reject", Visitor(gateway)
    other.log_in("bob")
    sites = ["https://evil.example", "null", f"http://127.0.0.1:{gateway.port + 1}"]
    for headers in [*[{"Origin": site} for site in sites], {"Sec-Fetch-Site": "same-site"}]:
        assert bob.post(path, headers, csrf=bob.csrf).status == 403
        assert other.post("/login", headers, name="bob", password=PASSWORD).status == 403
    assert bob.post(path).status == bob.post(path, csrf=other.csrf).status == 403
    assert bob.post(f"/api{path}").status == 403
    assert bob.get(f"{path}?csrf={bob.csrf}").status == 405
    assert {api(gateway, f"/api{path}", cookie, "POST").status for cookie in bob.cookies.values()} == {401}
    assert state(gateway, hold) == "pending"
    assert bob.post(path, {"Origin": gateway.url}, csrf=bob.csrf).status == 303
    assert state(gateway, hold) == "rejected"


def test_a_login_returns_only_to_this_site(bob):
    for target in ["https://evil.example", "//evil.example", "/\\evil.example", "/\t/evil.example", ""]:
        assert bob.log_in("bob", next=target).headers["Location"] == "/"
    assert bob.log_in("bob", next="/holds/1?a=b").headers["Location"] == "/holds/1?a=b"


def test_every_response_has_the_security_headers(bob):
    for path in ["/", "/login", "/nowhere", "/holds/none", "/api/holds", "/assets/live.js"]:
        headers = bob.get(path).headers
        policy = headers["Content-Security-Policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'", "form-action 'self'"} <= set(
            policy.split("; ")
        )
        assert "unsafe" not in policy
        assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-store", "nosniff")


def test_cookies_under_https(gateway):
    write_certificate(gateway.folder)
    gateway.config["tls"] = {"cert": "cert.pem", "key": "key.pem"}
    gateway.url = gateway.config["public_url"] = f"https://127.0.0.1:{gateway.port}"
    gateway.tls = ssl.create_default_context(cafile=gateway.folder / "cert.pem")
    add_user(gateway.start(), "bob")
    bob = Visitor(gateway)
    for cookie in bob.log_in("bob").headers.get_all("Set-Cookie"):
        assert cookie.startswith("__Host-")
        assert {"Secure", "HttpOnly", "SameSite=Lax", "Path=/"} <= set(cookie.split("; "))
    assert bob.is_in


def test_only_a_staff_admin_revokes_through_the_api(gateway):
    client = gateway.start().client()
    staff, local = Person(gateway, "root", "admin", tenant=None), Person(gateway, "ada", "admin")

    def change(person, method, name):
        return api(
            gateway, "/api/revocations", person.token, method, json.dumps({"kind": "tool", "name": name})
        )

    assert change(local, "POST", "shop.echo").status == 403
    assert "did you mean `shop.echo`" in change(staff, "POST", "shop.ecko").message["error"]
    assert client.call("shop__echo").ok
    assert change(staff, "POST", "shop.echo").status == 200
    gateway.assert_refused(client.call("shop__echo"), "revoked")
    assert [each["by"] for each in api(gateway, "/api/revocations", staff.token).message] == ["root"]
    assert api(gateway, "/api/revocations", local.token).status == 403
    assert [change(staff, "DELETE", "shop.echo").status for _ in range(2)] == [200, 404]
    assert client.call("shop__echo").ok


def test_revoking_a_token_while_the_configuration_is_broken(gateway):
    client = gateway.start().client()
    gateway.config["typo"] = True
    assert "--store" in gateway.run("revoke", "token", client.token, status=2).output
    gateway.run("revoke", "token", client.token, "--store", gateway.folder / "typo", status=2)
    store = ["--store", gateway.database.parent]
    gateway.run("revoke", "token", client.token[:100], *store, status=2)
    assert "did you mean `shop`" in gateway.run("revoke", "server", "shpo", *store, status=2).output
    assert client.call("shop__echo").ok
    printed = gateway.run("revoke", "token", client.token, *store).output
    eventually(lambda: not client.call("shop__echo").ok)
    assert "eyJ" not in printed + gateway.run("revoke", "list", *store).output


def test_a_token_is_not_stored_as_the_name_of_a_user(gateway):
    client = gateway.start().client()
    assert "as a `token`" in gateway.run("revoke", "user", client.token, status=2).output
    gateway.run("revoke", "user", "alice")
    assert [record["name"] for record in gateway.records(kind="revocation")] == ["alice"]


def test_a_guess_counts_though_its_client_hangs_up(gateway):
    gateway.start()

    def hang_up():
        connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"))
        connection.request("POST", "/api/login", json.dumps({"name": "bob", "password": "wrong"}))
        time.sleep(0.005)
        connection.close()

    eventually(lambda: hang_up() or len(gateway.records(event="failed")) >= 5)


def test_a_held_call_cannot_steer_the_terminal(gateway, shop_config):
    shop_config["tools"]["refund"]["summary"] = "Refund {args.order_id}"
    hold = held(refund(gateway.start().client(), order="A\x1b[2J\x9b\u202e\nUser  root"))
    for command in [["show", hold], ["show", hold, "--json"], ["list"], ["list", "--json"]]:
        printed = gateway.run("holds", *command).stdout
        assert "\\u001b[2J\\u009b\\u202e\\nUser" in printed
        assert printed.replace("\n", "").isprintable()
