"""Arguments are checked against the pinned schema, and `bind` fills some from the caller."""

import select
import socket

import pytest

from support.mock import tool
from support.protocol import ERAS

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
PAIR = [{"type": "string"}, {"type": "integer"}]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"order_id": "1", "admin": True}, "admin"),
        ({"order_id": "1", "Order_ID": "2"}, "Order_ID"),
        ({"order_id": 1}, "order_id"),
        ({"order_id": None}, "order_id"),
        ({}, "order_id"),
    ],
    ids=str,
)
def test_undeclared_mistyped_or_missing(gateway, shop, era, arguments, named):
    client = gateway.start().client(era)
    reply = client.call("shop__get_order", arguments)
    gateway.assert_refused(reply, "invalid_arguments")
    assert named in reply.text
    assert not shop.calls
    assert client.call("shop__get_order", {"order_id": "1"}).ok


SCHEMAS = {
    "2020-12 tuple": ({"properties": {"v": {"prefixItems": PAIR}}}, ["a", "b"], ["a", 1]),
    "draft-07 tuple": ({"$schema": DRAFT_7, "properties": {"v": {"items": PAIR}}}, ["a", "b"], ["a", 1]),
    "local reference": ({"properties": {"v": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"minimum": 1}}}, 0, 1),
    "inner id": ({"properties": {"v": {"$id": "urn:shop:inner", "minimum": 1}}}, 0, 1),
    "pattern": ({"properties": {"v": {"pattern": "^(a+)+$"}}}, "a" * 200 + "!", "a" * 200),
    "past 2^53": ({"properties": {"v": {"maximum": 2**53}}}, 2**53 + 1, 2**53),
    "others typed": ({"properties": {}, "additionalProperties": {"type": "integer"}}, "1", 1),
}


@pytest.mark.parametrize("case", SCHEMAS)
def test_schema(gateway, shop, case):
    schema, bad, good = SCHEMAS[case]
    shop.define({"name": "take", "inputSchema": {"type": "object"} | schema})
    client = gateway.start().client()
    gateway.assert_refused(client.call("shop__take", {"v": bad}), "invalid_arguments")
    assert not shop.calls
    assert client.call("shop__take", {"v": good}).ok


def test_operators_schema_adds_to_the_servers(gateway, shop, shop_config):
    shop_config["tools"]["refund"] = {"schema": {"properties": {"amount_cents": {"maximum": 500}}}}
    client = gateway.start().client()
    for amount in [501, "5"]:
        gateway.assert_refused(client.call("shop__refund", {"amount_cents": amount}), "invalid_arguments")
    assert not shop.calls
    assert client.call("shop__refund", {"amount_cents": 500, "order_id": "1"}).ok


def test_operator_may_allow_undeclared_arguments(gateway, shop, shop_config):
    shop_config["tools"]["echo"] = {"undeclared_arguments": "allow"}
    client = gateway.start().client()
    gateway.assert_refused(client.call("shop__refund", {"extra": 1}), "invalid_arguments")
    assert client.call("shop__echo", {"extra": 1}).ok
    assert [call.arguments for call in shop.calls] == [{"extra": 1}]


def doubling_references(levels):
    """A small schema that takes 2**levels steps to apply."""
    steps = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"properties": {"v": {"$ref": "#/$defs/d0"}}, "$defs": steps | {f"d{levels}": {"type": "integer"}}}


@pytest.mark.parametrize(
    "case", ["network reference", "file reference", "unknown dialect", "too complex", "inner base"]
)
def test_unusable_schema_withholds_only_its_tool(gateway, shop, case):
    (gateway.folder / "any.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        remote = f"http://127.0.0.1:{listener.getsockname()[1]}/any.json"
        schema = {
            "network reference": {"properties": {"v": {"$ref": remote}}},
            "file reference": {"properties": {"v": {"$ref": (gateway.folder / "any.json").as_uri()}}},
            "unknown dialect": {"$schema": remote, "properties": {"v": {}}},
            "too complex": doubling_references(40),
            "inner base": {"properties": {"v": {"$id": "urn:shop:inner"} | doubling_references(40)}},
        }[case]
        shop.define({"name": "take", "inputSchema": {"type": "object"} | schema})
        client = gateway.start().client()

        assert "shop__take" not in client.tools()
        assert not client.call("shop__take", {"v": 1}).ok
        assert not shop.calls
        assert client.call("shop__echo").ok
        assert not select.select([listener], [], [], 0)[0], "the gateway tried to fetch a schema"


@pytest.fixture
def bound(gateway, shop, shop_config):
    shop.tools["get_order"]["inputSchema"]["required"].append("tenant_id")
    shop_config["tools"]["*"]["bind"] = {"tenant_id": "user.tenant"}
    return gateway.start()


@pytest.mark.parametrize("era", ERAS)
def test_bound_argument_is_hidden_and_filled_from_the_token(bound, shop, era):
    schema = bound.client(era).tools()["shop__get_order"]["inputSchema"]
    assert (list(schema["properties"]), schema["required"]) == (["order_id"], ["order_id"])
    tenants = ["acme", 'globex","admin":"yes']
    for tenant in tenants:
        assert bound.client(era, tenant=tenant).call("shop__get_order", {"order_id": "1"}).ok
    assert [call.arguments for call in shop.calls] == [
        {"order_id": "1", "tenant_id": each} for each in tenants
    ]


@pytest.mark.parametrize("era", ERAS)
def test_call_cannot_name_a_tenant(bound, shop, era):
    client = bound.client(era)
    for tenant in ["globex", "acme", None]:
        reply = client.call("shop__get_order", {"order_id": "1", "tenant_id": tenant})
        bound.assert_refused(reply, "bound_argument")
    assert not client.call("shop__get_order", {"order_id": "1", "Tenant_Id": "globex"}).ok
    assert not shop.calls
    assert client.call("shop__get_order", {"order_id": "1"}).ok


def test_caller_without_the_bound_value(bound, shop):
    bound.assert_refused(
        bound.client(tenant=None).call("shop__get_order", {"order_id": "1"}), "bound_argument"
    )
    assert not shop.calls
    assert bound.client().call("shop__get_order", {"order_id": "1"}).ok


def test_bind_names_a_tool_that_spells_its_argument_differently(gateway, shop, shop_config):
    shop.define(tool("export", Tenant_ID="string"))
    shop_config["tools"]["*"]["bind"] = {"tenant_id": "user.tenant"}
    gateway.review()
    assert "Tenant_ID" in gateway.run("serve", status=2).output
    shop_config["tools"]["export"] = {"bind": {"Tenant_ID": "user.tenant"}}
    assert gateway.serve().client().call("shop__export").ok
    assert shop.calls[0].arguments == {"Tenant_ID": "acme"}


def test_case_variant_of_a_name_in_a_rule_is_refused_on_an_open_schema(gateway, shop):
    shop.define({"name": "take", "inputSchema": {"type": "object"}})
    gateway.add_rule("deny", tools=["shop.take"], when="has(args.force)")
    gateway.add_rule("deny", tools=["shop.take"], when="has(args.options) && has(args.options.purge)")
    client = gateway.start().client()
    gateway.assert_refused(client.call("shop__take", {"force": True}), "denied_by_rule")
    for arguments in [{"Force": True}, {"options": {"PURGE": True}}]:
        gateway.assert_refused(client.call("shop__take", arguments), "invalid_arguments")
    assert not shop.calls
    assert client.call("shop__take", {"Other": True, "options": {"Quiet": True}}).ok


def test_number_is_judged_as_it_is_written(gateway, shop, shop_config):
    def refund(amount):
        return client.call("shop__refund", b'{"amount_cents":%b}' % amount)

    shop_config["tools"]["refund"] = {
        "schema": {"properties": {"amount_cents": {"minimum": 0, "maximum": 50000}}}
    }
    gateway.add_rule("deny", tools=["shop.echo"], when="args.count == 9007199254740993")
    client = gateway.start().client()
    for amount in [b"50000.0000000000000001", b"-1e-400", b"1e999"]:
        gateway.assert_refused(refund(amount), "invalid_arguments")
    for count in [b"9007199254740993", b"9007199254740993.0", b"900719925474099.3e1"]:
        gateway.assert_refused(client.call("shop__echo", b'{"count":%b}' % count), "denied_by_rule")
    assert not shop.calls
    assert refund(b"50000.0").ok
    assert client.call("shop__echo", b'{"count":9007199254740992.0,"data":0.1}').ok


def test_deep_value_under_a_recursive_schema(gateway, shop):
    def nested(value):
        for _ in range(40):
            value = {"child": value, "op": "or"}
        return {"v": value}

    node = {"$ref": "#/$defs/node"}
    forms = [{"type": "object", "properties": {"child": node, "op": {"const": op}}} for op in ["and", "or"]]
    schema = {"type": "object", "properties": {"v": node}, "$defs": {"node": {"oneOf": forms}}}
    shop.define({"name": "take", "inputSchema": schema})
    client = gateway.start().client()
    gateway.assert_refused(client.call("shop__take", nested(1)), "invalid_arguments")
    assert not shop.calls
    assert client.call("shop__take", nested({"op": "and"})).ok


def test_only_backtracking_patterns_limit_the_number_of_values(gateway, shop):
    shop.define(tool("plain", v={"items": {"pattern": "^a+$"}}))
    shop.define(tool("looks_ahead", v={"items": {"pattern": "^(?!b)a+$"}}))
    client = gateway.start().client()
    reply = client.call("shop__looks_ahead", {"v": ["a"] * 3000})
    gateway.assert_refused(reply, "invalid_arguments")
    assert "limit" in reply.text
    gateway.assert_refused(client.call("shop__looks_ahead", {"v": ["a", "b"]}), "invalid_arguments")
    assert not shop.calls
    assert client.call("shop__looks_ahead", {"v": ["a"] * 100}).ok
    assert client.call("shop__plain", {"v": ["a"] * 3000}).ok
