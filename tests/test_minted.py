"""`credential: minted`: what a server is told, and what a backend can refuse with it."""

import base64
import hashlib
import json
import os
import shutil
import subprocess

import jwt
import pytest

from support.client import fetch
from support.machine import BINARY, NODE, NODE_MODULES, ROOT, free_port, listening
from support.mock import RpcError, text_result
from support.protocol import ERAS, LEGACY, MODERN

ALICE = {"sub": "alice", "user_issuer": "https://login.example.com", "tenant": "acme"}
CALLER = ALICE | {"client_id": "agent"}
REFUND = b'{"order_id":"A1","amount_cents":9007199254740993}'
SERVERS = [("http", MODERN), ("http", LEGACY), ("sse", "2024-11-05")]


@pytest.fixture(autouse=True)
def _minted(shop_config):
    shop_config["credential"] = "minted"
    shop_config["tools"]["refund"] = {"tier": "send"}


def token_of(request):
    [header] = request.headers.get_all("Authorization")
    return header.removeprefix("Bearer ")


def said(gateway, request, audience):
    """What a request's token says beyond what every token does, once it has been verified."""
    token = token_of(request)
    header = jwt.get_unverified_header(token)
    key = jwt.PyJWKSet.from_dict(gateway.get("/.well-known/jwks.json").message)[header["kid"]]
    claims = jwt.decode(token, key, ["EdDSA"], audience=audience, issuer=gateway.url)
    assert (header["typ"], claims["exp"] - claims["iat"]) == ("countersign+jwt", 300)
    return {name: value for name, value in claims.items() if name not in ("iss", "aud", "iat", "exp", "jti")}


def approved(gateway, name, arguments):
    """Makes a call that is held, and approves it. Returns the hold and the call's reply."""
    client = gateway.client()
    hold = client.call(name, arguments).decision["hold"]
    login = ["user", "add", "bob", "--tenant", "acme", "--role", "approver"]
    for words in [login, ["holds", "approve", hold, "--as", "bob"]]:
        command = [BINARY, *words, "--password-stdin", "--config", gateway.config_file]
        subprocess.run(command, input="correct horse battery staple", text=True, check=True, timeout=60)
    return hold, client.call(name, arguments)


def sha256(body):
    return base64.urlsafe_b64encode(hashlib.sha256(body).digest()).decode().rstrip("=")


@pytest.mark.parametrize(("transport", "server_era"), SERVERS)
def test_only_a_request_that_acts_names_what_it_may_use(gateway, shop):
    shop.offer_prompts("greet")
    shop.offer_resources({"note://a": "A note."})
    gateway.add_rule(prompts=["shop.*"], resources=["shop.*"])
    gateway.review()
    reviewed = len(shop.ledger)
    client = gateway.serve().client(path="/mcp/shop")
    assert client.call("echo").ok
    assert client.request("prompts/get", {"name": "greet"}).ok
    assert client.read("note://a").ok
    assert client.request("resources/list").ok

    expected = {
        "tools/call": CALLER | {"tool": "echo"},
        "prompts/get": CALLER | {"prompt": "greet"},
        "resources/read": CALLER | {"resource": "note://a"},
        "resources/list": CALLER,
    }
    assert all(shop.received(method) for method in expected)
    for position, request in enumerate(shop.ledger):
        method = request.message.get("method")
        has_user = position >= reviewed and not shop.modern and method != "server/discover"
        own = ALICE if has_user else {}
        assert said(gateway, request, shop.connection["url"]) == expected.get(method, own), method
        assert client.token not in str(request.headers) + request.body.decode()


def test_token_is_reused_only_for_the_same_caller_and_tool(gateway, shop):
    gateway.start()
    for claims in [{}, {}, {"sub": "bob"}, {"tenant": "globex"}, {"client_id": "other"}]:
        assert gateway.client(**claims).call("shop__echo").ok
        assert said(gateway, shop.calls[-1], shop.connection["url"]) == CALLER | claims | {"tool": "echo"}
    assert gateway.client().call("shop__get_order", {"order_id": "A1"}).ok
    tokens = [token_of(call) for call in shop.calls]
    assert [tokens.index(token) for token in tokens] == [0, 0, 2, 3, 4, 5]


def test_every_round_of_a_held_call_names_the_hold_and_its_own_body(gateway, shop):
    later = {"resultType": "input_required", "requestState": "half"}
    shop.handlers["refund"] = lambda call: text_result("Done.") if "requestState" in call.params else later
    hold, reply = approved(gateway.start(), "shop__refund", REFUND)
    assert gateway.client().call("shop__refund", REFUND, requestState=reply.result["requestState"]).ok
    assert len(shop.calls) == 2
    for call in shop.calls:
        assert REFUND in call.body
        held = {"tool": "refund", "hold": hold, "approvers": ["bob"], "body_sha256": sha256(call.body)}
        assert said(gateway, call, shop.connection["url"]) == CALLER | held


def test_minted_tokens_and_access_tokens_do_not_pass_for_each_other(gateway, shop, shop_config):
    shop_config["audience"] = f"{gateway.url}/mcp"
    access = gateway.start().run("token", "create", "--user", "alice").stdout.strip()
    assert gateway.client_with(access).call("shop__echo").ok
    gateway.assert_refused(gateway.client_with(token_of(shop.calls[0])).call("shop__echo"), "bad_token")
    assert len(shop.calls) == 1
    keys = gateway.get("/.well-known/jwks.json").message["keys"]
    assert len({key["x"] for key in keys}) == 3
    assert jwt.get_unverified_header(access)["kid"] not in [key["kid"] for key in keys]


@pytest.mark.parametrize(("transport", "server_era"), SERVERS)
def test_echoed_token_is_masked(gateway, shop):
    def fail(call):
        raise RpcError(-32000, f"Bad {token_of(call)}", 500 if shop.modern else 200)

    def listing(request):
        shop.tools["echo"]["title"] = token_of(request)
        return shop.usual_result(request)

    def echo(call):
        progress = {"progressToken": call.meta["progressToken"], "progress": 1, "message": token_of(call)}
        call.notify("notifications/progress", **progress)
        return text_result(f"Got {token_of(call)}. Thanks.")

    shop.handlers["echo"] = echo
    shop.methods["tools/list"] = listing
    review = gateway.review().output
    client = gateway.serve().client()
    echoed = client.call("shop__echo", _meta={"progressToken": 1})
    assert (echoed.messages[0]["params"]["message"], echoed.text) == ("[masked]", "Got [masked]. Thanks.")
    shop.handlers["echo"] = fail
    assert client.call("shop__echo").error["message"] == "Bad [masked]"
    kept = review + gateway.log + gateway.lock_file.read_text() + json.dumps(gateway.records())
    assert not any(token_of(each).split(".")[2] in kept for each in shop.ledger)


@pytest.mark.parametrize("server_era", ERAS)
def test_audience_leaves_out_the_query(gateway, shop, shop_config):
    shop_config["url"] += "?key=${SHOP_KEY}"
    gateway.env["SHOP_KEY"] = "tangerine-otter-4711"
    assert gateway.start().client().call("shop__echo").ok
    assert said(gateway, shop.calls[0], shop.connection["url"])["tool"] == "echo"


def test_reload_changes_the_audience(gateway, shop, shop_config):
    assert gateway.start().client().call("shop__echo").ok
    with gateway.reloading():
        shop_config["audience"] = "https://shop.example.com"
    assert gateway.client().call("shop__echo").ok
    assert said(gateway, shop.calls[1], "https://shop.example.com")["tool"] == "echo"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"headers": {"authorization": "Bearer x"}}, "sets the Authorization header itself"),
        ({"url": "http://127.0.0.1:1/${SHOP_KEY}/mcp"}, "set `audience`"),
        ({"credential": None, "audience": "shop"}, "works only with `credential: minted`"),
        ({"url": None, "command": "true"}, "works only with `url`"),
    ],
)
def test_conflicting_settings_are_explained(gateway, shop_config, change, words):
    gateway.config["servers"]["shop"] = {key: value for key, value in (shop_config | change).items() if value}
    assert words in gateway.run("check", status=2).output


@pytest.fixture
def backend(gateway, shop_config, tmp_path):
    """The URL of the example, which the gateway knows as `node`. The shop is sent tokens for it too."""
    port = free_port()
    url = shop_config["audience"] = f"http://127.0.0.1:{port}/mcp"
    gateway.add_server("node", {"url": url}, credential="minted", tools=shop_config["tools"])
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    script = shutil.copy(ROOT / "examples/minted-backend.mjs", tmp_path)
    env = os.environ | {"GATEWAY_URL": gateway.url, "SERVER_URL": url, "PORT": str(port)}
    with listening([NODE, script], port, env=env):
        gateway.start()
        yield url


def test_node_backend_serves_the_gateway(gateway, backend):
    assert gateway.client().call("node__whoami").text == "alice of acme"
    _, reply = approved(gateway, "node__refund", {"order_id": "A1", "amount_cents": 250})
    assert reply.text == "bob approved 250 cents of A1"


def test_review_says_what_a_backend_must_expect(gateway, backend):
    gateway.config["servers"]["node"]["audience"] = "https://elsewhere.example.com"
    assert "must expect the audience https://elsewhere" in gateway.run("review", "--check", status=1).output


def test_node_backend_refuses_what_a_token_does_not_say(gateway, shop, shop_config, backend):
    def refusal(request, body):
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        reply = fetch(backend, "POST", body, headers | {"Authorization": f"Bearer {token_of(request)}"})
        return reply.message["error"] if reply.status != 200 else None

    approved(gateway, "shop__refund", REFUND)
    assert gateway.client().call("shop__echo").ok
    with gateway.reloading():
        del shop_config["audience"]
    assert gateway.client().call("shop__echo").ok
    refund, echo, foreign = shop.calls

    assert refusal(refund, refund.body) is None
    # The two amounts are one number to JavaScript.
    assert "not the call that was approved" in refusal(refund, refund.body.replace(b"740993", b"740992"))
    assert "not for this tool" in refusal(echo, refund.body)
    assert "not for this tool" in refusal(shop.received("tools/list")[0], refund.body)
    assert refusal(echo, echo.body) is None
    assert '"aud"' in refusal(foreign, foreign.body)
