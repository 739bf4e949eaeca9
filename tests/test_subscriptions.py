"""Subscriptions to resources, and what ends a stream."""

import time

import pytest

from support.machine import eventually
from support.mock import TRANSPORTS, text_result
from support.protocol import ERAS, LEGACY, PAIRINGS, SUBSCRIPTION_KEY, UPDATED

NEWS, SECRET = "shop://public/news", "shop://private/keys"


@pytest.fixture(autouse=True)
def grant(gateway, shop):
    shop.offer_resources({NEWS: "News", SECRET: "Keys"})
    return gateway.add_rule(resources=["shop.shop://public/*"])


def hear_update(shop, stream, uri=NEWS):
    before = len(stream.heard(UPDATED))
    eventually(lambda: shop.announce_update(uri) or len(stream.heard(UPDATED)) > before, interval=0.1)
    return stream.heard(UPDATED)[-1]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_updates_arrive_until_the_client_unsubscribes(gateway, shop, era):
    client, uri = gateway.start().client(era), f"mcp://shop/{NEWS}"
    bystander, stream = gateway.client(era, sub="bob").listen(), client.listen(uri)
    update = hear_update(shop, stream)
    assert update["uri"] == uri
    assert update.get("_meta", {}).get(SUBSCRIPTION_KEY) == stream.id
    assert not bystander.heard(UPDATED)
    assert shop.is_watched(NEWS)
    if client.modern:
        stream.close()
    else:
        assert client.request("resources/unsubscribe", {"uri": uri}).ok
    eventually(lambda: not shop.is_watched(NEWS))


@pytest.mark.parametrize("server_era", ERAS)
def test_forbidden_resource_cannot_be_watched(gateway, shop):
    gateway.start()
    refused = gateway.client(LEGACY, "/mcp/shop").request("resources/subscribe", {"uri": SECRET})
    assert refused.decision["reason"] == "unknown_resource"
    stream = gateway.client(path="/mcp/shop").listen(NEWS, SECRET)
    assert stream.messages[0]["params"]["notifications"]["resourceSubscriptions"] == [NEWS]
    assert not any(SECRET.encode() in each.body for each in shop.ledger)
    shop.announce_update(SECRET, within=NEWS)
    hear_update(shop, stream)
    assert {each["uri"] for each in stream.heard(UPDATED)} == {NEWS}


@pytest.mark.parametrize("server_era", [LEGACY])
def test_one_subscriber_leaving_does_not_silence_another(gateway, shop):
    client = gateway.start().client(path="/mcp/shop")
    leaving, staying = client.listen(NEWS), client.listen(NEWS)
    leaving.close()
    assert client.call("echo").ok
    hear_update(shop, staying)
    assert shop.is_watched(NEWS)


@pytest.mark.parametrize("transport", ["stdio"])
@pytest.mark.parametrize("server_era", ERAS)
def test_subscription_outlives_the_servers_process(gateway, shop):
    shop.handlers["refund"] = shop.die
    client = gateway.start().client(path="/mcp/shop")
    stream = client.listen(NEWS)
    gateway.assert_failed(client.call("refund"), "server_failed")
    shop.ledger.clear()
    shop.listeners[:] = [each for each in shop.listeners if not each.peer.has_left()]
    hear_update(shop, stream)


@pytest.mark.parametrize("era", ERAS)
def test_stream_ends_when_its_token_expires(gateway, shop, era):
    lasting = gateway.start().client(era, "/mcp/shop").listen(NEWS)
    expiry = int(time.time()) + 3
    brief = gateway.client(era, "/mcp/shop", exp=expiry).listen(NEWS)
    hear_update(shop, brief)
    eventually(lambda: brief.ended)
    assert expiry - 1 < time.time() < expiry + 5
    hear_update(shop, lasting)


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_subscription_ends_when_its_access_is_withdrawn(gateway, shop, grant, era):
    gateway.start()
    alice, bob = (gateway.client(era, "/mcp/shop", sub=name).listen(NEWS) for name in ["alice", "bob"])
    eventually(lambda: shop.announce_update(NEWS) or (alice.heard(UPDATED) and bob.heard(UPDATED)))
    with gateway.reloading():
        grant["who"] = 'user.id == "alice"'
    shop.announce_update(f"{NEWS}/late", within=NEWS)
    eventually(lambda: any(each["uri"].endswith("late") for each in alice.heard(UPDATED)))
    if era != LEGACY:
        eventually(lambda: bob.ended)
    assert {each["uri"] for each in bob.heard(UPDATED)} == {NEWS}

    with gateway.reloading():
        gateway.config["rules"] = []
    eventually(lambda: alice.ended and bob.ended)


@pytest.mark.parametrize("era", ERAS)
def test_call_says_no_more_once_its_access_is_withdrawn(gateway, shop, era):
    def wait_for_the_reload(call):
        call.notify("notifications/progress", progressToken=call.meta["progressToken"], progress=1)
        eventually(lambda: "reloaded" in gateway.log[logged:])
        call.notify("notifications/progress", progressToken=call.meta["progressToken"], progress=2)
        return text_result("confidential")

    shop.handlers["echo"] = wait_for_the_reload
    logged = len(gateway.start().log)
    stream = gateway.client(era).begin_call("shop__echo", _meta={"progressToken": 1})
    stream.wait_for("notifications/progress")
    with gateway.reloading():
        gateway.config["rules"][0]["who"] = "false"
    assert not stream.finish().ok
    assert "confidential" not in str(stream.messages)
    assert len(stream.heard("notifications/progress")) == 1


@pytest.mark.parametrize("transport", ["stdio"])
def test_limit_on_subscriptions_spans_a_users_streams(gateway, shop):
    def granted(stream):
        return stream.messages[0]["params"]["notifications"].get("resourceSubscriptions", [])

    client = gateway.start().client(path="/mcp/shop")
    streams = [client.listen(*(f"{NEWS}/{half}/{n}" for n in range(128))) for half in range(2)]
    assert [len(granted(stream)) for stream in streams] == [128, 128]
    assert granted(client.listen(NEWS)) == []
    assert not shop.is_watched(NEWS)
    assert granted(gateway.client(path="/mcp/shop", sub="bob").listen(NEWS)) == [NEWS]
    streams[0].close()
    eventually(lambda: granted(client.listen(NEWS)))
