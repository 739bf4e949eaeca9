"""The lists that clients see: pages, changes, and definitions as servers really write them."""

import time

import pytest

from support.machine import eventually
from support.mock import TRANSPORTS, tool
from support.protocol import ERAS, LEGACY, MODERN, PAIRINGS, SUBSCRIPTION_KEY, TOOLS_CHANGED
from support.sdk import drive

LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


@pytest.fixture
def five_of_each(gateway, shop):
    names = list("edcba")
    shop.tools = {name: tool(name) for name in names}
    shop.offer_prompts(*names)
    shop.offer_resources({f"shop://{name}": name for name in names}, *(f"shop://{n}/{{id}}" for n in names))
    gateway.add_rule(resources=["shop.*"], prompts=["shop.*"])


@pytest.mark.usefixtures("five_of_each")
@pytest.mark.parametrize("server_era", ERAS)
def test_pages_of_every_list_are_joined_in_order(gateway, shop):
    shop.page_size = 2
    client = gateway.start().client(path="/mcp/shop")
    for method, key in LISTS.items():
        result = client.request(method).result
        assert [each["name"].removeprefix("shop://")[0] for each in result[key]] == list("edcba")
        assert "nextCursor" not in result


def test_empty_cursor_is_not_the_end(gateway, shop):
    pages = {None: {"tools": [tool("first")], "nextCursor": ""}, "": {"tools": [tool("second")]}}
    shop.methods["tools/list"] = lambda request: pages[request.params.get("cursor")]
    assert list(gateway.start().client().tools()) == ["shop__first", "shop__second"]


def test_endless_pages_cost_only_their_server(gateway, mock_server):
    endless = mock_server([])
    endless.methods["tools/list"] = lambda request: {"tools": [], "nextCursor": str(request.message["id"])}
    gateway.add_server("endless", endless.connection)
    assert "limit" in gateway.run("review", "--accept-all", status=1).output
    assert gateway.serve().client().call("shop__echo").ok


@pytest.mark.usefixtures("five_of_each")
@pytest.mark.parametrize("era", ERAS)
def test_own_pages(gateway, era):
    client = gateway.start().client(era)
    whole = {method: client.request(method).result[key] for method, key in LISTS.items()}
    with gateway.reloading():
        gateway.config["page_size"] = 2
    for method, key in LISTS.items():
        pages = [client.request(method).result]
        while "nextCursor" in pages[-1] and len(pages) < 5:
            pages.append(client.request(method, {"cursor": pages[-1]["nextCursor"]}).result)
        assert [page[key] for page in pages] == [whole[method][at : at + 2] for at in (0, 2, 4)]
        assert {page.get("cacheScope") for page in pages} == {"private" if era == MODERN else None}
        gateway.assert_refused(client.request(method, {"cursor": "made up"}), "invalid_params")


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_tool_added_by_a_call_is_announced_once_accepted(gateway, shop, era):
    def add(_):
        shop.define(tool("export"))
        shop.announce_change()
        return {"content": []}

    shop.handlers["echo"] = add
    client = gateway.start().client(era)
    stream = client.listen()
    listings = len(shop.received("tools/list"))
    assert client.call("shop__echo").ok
    eventually(lambda: len(shop.received("tools/list")) > listings)
    gateway.assert_refused(client.call("shop__export"), "unknown_tool")
    assert "shop__export" not in client.tools()
    assert not stream.heard(TOOLS_CHANGED)

    gateway.review()
    notice = stream.wait_for(TOOLS_CHANGED)
    assert notice.get("_meta", {}).get(SUBSCRIPTION_KEY) == stream.id
    assert "shop__export" in client.tools()
    assert client.call("shop__export").ok


@pytest.mark.parametrize(("era", "server_era"), PAIRINGS)
def test_removed_tool_is_announced(gateway, shop, era):
    client = gateway.start().client(era)
    assert "shop__refund" in client.tools()
    stream = client.listen()
    assert client.call("shop__echo").ok
    del shop.tools["refund"]
    shop.announce_change()
    stream.wait_for(TOOLS_CHANGED)
    assert list(client.tools()) == ["shop__echo", "shop__get_order"]


def test_listener_hears_only_what_it_asked_for(gateway, shop):
    shop.offer_prompts("greet", "thank")
    gateway.add_rule(prompts=["shop.*"])
    client = gateway.start().client()
    tools, prompts = client.listen(toolsListChanged=True), client.listen(promptsListChanged=True)
    del shop.tools["refund"], shop.prompts["thank"]
    shop.announce_change("prompts")
    for stream, method in [(tools, TOOLS_CHANGED), (prompts, "notifications/prompts/list_changed")]:
        stream.wait_for(method)
        assert [each["method"] for each in stream.messages[1:]] == [method]


def test_healthy_server_is_listed_beside_a_missing_and_a_silent_one(gateway, mock_server):
    silent, missing = mock_server([tool("wait")]), mock_server([tool("find")], "stdio")
    program = gateway.folder / "server"
    program.symlink_to(missing.connection["command"])
    gateway.add_server("silent", silent.connection, start_timeout="6s")
    gateway.add_server("missing", missing.connection | {"command": program})
    gateway.review()
    program.unlink()
    silent.methods = dict.fromkeys(["server/discover", "initialize"], silent.hang)
    client = gateway.serve().client()

    began = time.monotonic()
    assert "shop__echo" in client.tools()
    assert client.call("shop__echo").ok
    assert time.monotonic() - began < 5
    gateway.assert_failed(client.call("missing__find"), "server_unavailable")
    eventually(lambda: "missing is down" in gateway.log and "silent is down" in gateway.log)

    silent.methods = {}
    program.symlink_to(missing.connection["command"])
    eventually(lambda: client.call("silent__wait").ok and client.call("missing__find").ok, interval=0.1)


def test_schemas_that_trouble_clients_are_shown_plainly_and_enforced_as_written(gateway, shop):
    forms = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ["id", "email"]]
    shop.define({"name": "find", "inputSchema": {"anyOf": forms}})
    shop.define(tool("tag", tags="array"))
    client = gateway.start().client(path="/mcp/shop")
    find, tag = (client.tools()[name]["inputSchema"] for name in ["find", "tag"])
    assert (find["type"], set(find["properties"])) == ("object", {"id", "email"})
    assert "anyOf" not in find
    assert "items" in tag["properties"]["tags"]
    gateway.assert_refused(client.call("find"), "invalid_arguments")
    assert not shop.calls
    assert client.call("find", {"email": "a@example.com"}).ok
    assert client.call("tag", {"tags": [1, "two"]}).ok


def test_draft_4_bound_is_read_as_its_author_meant(gateway, shop):
    shop.define(tool("pay", amount={"type": "number", "minimum": 0, "exclusiveMinimum": True}))
    client = gateway.start().client()
    gateway.assert_refused(client.call("shop__pay", {"amount": 0}), "invalid_arguments")
    assert not shop.calls
    assert client.call("shop__pay", {"amount": 0.5}).ok


RICH = {
    "title": "Echo",
    "description": 'Use `echo` when a > b.\n> "Quoted" *Markdown* & <b>more</b>',
    "outputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}},
    "_meta": {"example.com/group": "basics"},
    "x-vendor": [1],
}


def test_rich_definition_is_pinned_whole(gateway, shop):
    shop.tools["echo"] |= RICH | {"annotations": None}
    listed = gateway.start().client().tools()["shop__echo"]
    assert {key: listed[key] for key in RICH} == RICH
    assert listed.get("annotations", {}) == {}
    for key, value in RICH.items():
        shop.tools["echo"][key] = type(value)()
        gateway.run("review", "--check", status=1)
        shop.tools["echo"][key] = value
    gateway.run("review", "--check")


@pytest.mark.parametrize(
    ("transport", "server_era"), [*((each, LEGACY) for each in TRANSPORTS), ("sse", "2024-11-05")]
)
def test_two_megabytes_of_tools_in_one_message(gateway, shop):
    for number in range(100):
        shop.define(tool(f"tool_{number}") | {"description": "Does a thing. " * 1500})
    client = gateway.start().client()
    assert len(client.tools()) == 103
    assert client.call("shop__tool_99").ok


ILL_FORMED = {
    "hint": {"annotations": {"readOnlyHint": "true"}},
    "icon": {"icons": ["a"]},
    "icon_size": {"icons": [{"src": "data:,", "sizes": [16]}]},
    "icon_theme": {"icons": [{"src": "data:,", "theme": "blue"}]},
    "dangling": {"outputSchema": {"type": "object", "properties": {"a": {"$ref": "#/$defs/missing"}}}},
}


@pytest.mark.parametrize("sdk", ["typescript1-legacy", "typescript2-auto"])
def test_one_odd_definition_does_not_cost_a_strict_client_its_list(gateway, shop, sdk):
    for name, members in ILL_FORMED.items():
        shop.define(tool(name) | members)
    booleans = {"type": "object", "properties": {"any": True, "none": False}}
    shop.define({"name": "booleans", "inputSchema": booleans, "outputSchema": booleans})
    shop.define(
        tool("nulls") | {"icons": [{"src": "data:,", "theme": None}], "execution": {"taskSupport": None}}
    )
    gateway.start()
    seen = drive(sdk, f"{gateway.url}/mcp/shop", gateway.issuer.token(), [("echo", {"count": 1})])
    assert seen["tools"] == ["echo", "get_order", "refund", "booleans", "nulls"]
    assert seen["results"][0]["content"][0]["text"] == '{"count": 1}'
