"""MCP Apps: tools that come with a page."""

import pytest

from support.mock import tool
from support.protocol import APPS, PAIRINGS

PAGE = "ui://cart/view.html"
SETTINGS = {"mimeTypes": ["text/html;profile=mcp-app"]}
SANDBOX = {"ui": {"csp": {"connectDomains": ["https://shop.example.com"]}, "permissions": {"camera": {}}}}


@pytest.fixture(autouse=True)
def _app(gateway, shop):
    shop.capabilities["extensions"] = {APPS: SETTINGS}
    shop.offer_resources({})
    shop.methods["resources/read"] = lambda _: {"contents": [{"uri": PAGE, "text": "<p>", "_meta": SANDBOX}]}
    shop.tools["echo"]["_meta"] = {"ui": {"resourceUri": PAGE}, "ui/resourceUri": PAGE}
    shop.define(tool("refresh") | {"_meta": {"ui": {"visibility": ["app"]}}})
    gateway.add_rule(resources=["shop.ui://*"], who='user.id == "alice"')


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_page_is_reached_by_the_uri_that_its_tool_names(gateway, shop, era):
    gateway.start()
    for path, name, uri in [("/mcp", "shop__echo", "ui://shop/cart/view.html"), ("/mcp/shop", "echo", PAGE)]:
        client = gateway.client(era, path, {"extensions": {APPS: SETTINGS}})
        assert client.introduction()["capabilities"]["extensions"] == {APPS: SETTINGS}
        assert client.tools()[name]["_meta"] == {"ui": {"resourceUri": uri}, "ui/resourceUri": uri}
        assert client.read(uri).result["contents"] == [{"uri": uri, "text": "<p>", "_meta": SANDBOX}]
        gateway.assert_refused(gateway.client(era, path, sub="bob").read(uri), "unknown_resource")
    reads = shop.received("resources/read")
    assert [each.params["uri"] for each in reads] == [PAGE, PAGE]
    assert shop.declared_with(reads[0])["extensions"] == {APPS: SETTINGS}


def test_tool_for_apps_only_stays_at_its_servers_endpoint(gateway, shop):
    merged, own = gateway.start().client(), gateway.client(path="/mcp/shop")
    assert "shop__refresh" not in merged.tools()
    gateway.assert_refused(merged.call("shop__refresh"), "unknown_tool")
    assert not shop.calls
    assert own.tools()["refresh"]["_meta"] == {"ui": {"visibility": ["app"]}}
    assert own.call("refresh").ok
