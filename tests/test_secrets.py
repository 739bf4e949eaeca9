"""A server's own credentials reach it, and nobody else."""

import json

import pytest

from support.issuer import Key
from support.machine import eventually, replace_text
from support.mock import tool
from support.protocol import ERAS

SECRET = "tangerine-otter-4711"


@pytest.mark.parametrize("server_era", ERAS)
def test_secret_from_the_environment_goes_only_to_its_server(gateway, shop, shop_config, mock_server):
    other = mock_server(shop.tools.values())
    gateway.add_server("other", other.connection)
    shop_config["headers"] = {"Authorization": "Bearer ${SHOP_KEY}", "X-Team": "payments"}
    gateway.env["SHOP_KEY"] = SECRET
    said = gateway.review().output
    client = gateway.serve().client()
    assert client.call("shop__echo").ok
    assert client.call("other__echo").ok

    assert all(each.headers.get_all("Authorization") == [f"Bearer {SECRET}"] for each in shop.ledger)
    assert shop.calls[0].headers["X-Team"] == "payments"
    assert not any("Authorization" in each.headers for each in other.ledger)
    assert SECRET not in said + gateway.log + gateway.lock_file.read_text() + json.dumps(gateway.records())


def test_secret_from_a_file_follows_the_file(gateway, shop, shop_config):
    file = gateway.folder / "shop.key"
    file.write_text(f"{SECRET}\n")
    shop_config["headers"] = {"X-Api-Key": "${file:shop.key}"}
    client = gateway.start().client()
    assert client.call("shop__echo").ok
    with gateway.reloading():
        replace_text(file, "the-next-secret\r\n")
    assert client.call("shop__echo").ok
    assert [call.headers["X-Api-Key"] for call in shop.calls] == [SECRET, "the-next-secret"]


def test_unset_variable_is_named(gateway, shop, shop_config):
    shop_config["headers"] = {"X-Api-Key": "${SHOP_KEY}"}
    done = gateway.run("review", "--accept-all", status=None)
    assert done.returncode != 0
    assert "SHOP_KEY" in done.output
    assert not shop.ledger


@pytest.mark.parametrize("transport", ["stdio"])
def test_secret_of_a_process_stays_out_of_the_lock(gateway, shop, shop_config):
    shop_config["env"] = {"KEY": "${SHOP_KEY}"}
    shop_config["args"] = [*shop_config["args"], "--key=${SHOP_KEY}"]
    gateway.env["SHOP_KEY"] = SECRET
    said = gateway.review().output
    assert (shop.processes[0]["env"]["KEY"], shop.processes[0]["args"]) == (SECRET, [f"--key={SECRET}"])
    assert SECRET not in said + gateway.lock_file.read_text()


def test_credentials_in_arguments_are_masked_in_the_record(gateway, shop_config):
    shop_config["headers"] = {"X-Api-Key": "${SHOP_KEY}"}
    gateway.env["SHOP_KEY"] = SECRET
    client = gateway.start().client()
    client.call("shop__echo", {"text": f"keys: {SECRET} and {client.token}", "count": 7})
    [record] = gateway.records(method="tools/call")
    assert record["arguments"]["count"] == 7
    stored = b"".join(file.read_bytes() for file in gateway.database.parent.glob("countersign.db*"))
    assert b"keys: " in stored
    assert SECRET.encode() not in stored
    assert client.token.split(".")[2].encode() not in stored


def test_private_key_and_secret_member_names_are_masked_in_a_readable_record(gateway):
    key = Key("tls", "ES256").pem()
    data = {"sk-" + "a" * 32: 1, "sk-" + "b" * 32: 2}
    assert gateway.start().client().call("shop__echo", {"text": f"before {key}after", "data": data}).ok
    [record] = gateway.records(method="tools/call")
    assert record["arguments"]["text"] == "before [masked]\nafter"
    assert list(record["arguments"]["data"].values()) == [1, 2]
    assert "sk-" not in str(record["arguments"])
    assert record["call"] in gateway.run("audit", "list", "--json").stdout


def test_secret_is_masked_without_its_white_space_and_where_a_name_is_cut(gateway, shop, shop_config):
    (gateway.folder / "shop.key").write_text(f"{SECRET} \n\n")
    shop_config["headers"] = {"X-Api-Key": "${file:shop.key}"}
    client = gateway.start().client()
    assert client.call("shop__echo", {"text": f"{SECRET},plain"}).ok
    assert shop.calls[0].headers["X-Api-Key"] == SECRET
    assert gateway.records(name="echo")[0]["arguments"] == {"text": "[masked],plain"}
    record = gateway.assert_refused(client.call("x" * 244 + SECRET), "unknown_tool")
    assert record["name"] == "x" * 244 + "[masked]"


def test_last_words_of_a_process_are_shown_without_its_secrets(bare_gateway):
    (bare_gateway.folder / "shop.key").write_text(f"{SECRET} \n\n")
    env = {"FROM_FILE": "${file:shop.key}", "API_TOKEN": "written-out-in-full", "REGION": "europe-north"}
    script = "echo refused $FROM_FILE,$API_TOKEN,$REGION >&2; exit 1"
    bare_gateway.add_server("shop", {"command": "sh", "args": ["-c", script], "env": env})
    said = bare_gateway.run("review", "--accept-all", status=1).output
    assert "refused [masked],[masked],europe-north" in said
    assert SECRET not in said


def test_secret_in_a_new_tools_name_stays_out_of_the_log(gateway, shop, shop_config):
    shop_config["headers"] = {"X-Api-Key": "${SHOP_KEY}"}
    gateway.env["SHOP_KEY"] = SECRET
    gateway.review()
    for name in [f"export_{SECRET}", *("x" * length + SECRET for length in (50, 70))]:
        shop.define(tool(name))
    assert gateway.serve().client().call("shop__echo").ok
    eventually(lambda: "differs from the lock" in gateway.log)
    assert "export_[masked]" in gateway.log
    assert SECRET[:8] not in gateway.log
