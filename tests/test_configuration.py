"""`check`, the editor schema, and reloading."""

import json
import re
import signal

import jsonschema
import pytest

from support.machine import ROOT, eventually

DENY = {"name": "no-refunds", "tools": ["shop.refund"], "then": "deny"}
ANONYMOUS = {"identity": {"anonymous": {"user": "me"}}}

# A change to the configuration, and what the error has to mention.
MISTAKES = {
    "public http": ({"public_url": "http://mcp.example.com"}, "https"),
    "anonymous in public": (ANONYMOUS | {"public_url": "https://mcp.example.com"}, "anonymous"),
    "plain http issuer": ({"identity": {"issuers": [{"issuer": "http://login.example.com"}]}}, "https"),
    "unknown effect": ({"rules": [DENY | {"then": "permit"}]}, "permit"),
    "broken condition": ({"rules": [DENY | {"when": "args.amount_cents >"}]}, "args.amount_cents >"),
    "misspelt tool": ({"rules": [DENY | {"tools": ["shop.refnud"]}]}, "no-refunds"),
    "misspelt argument": ({"rules": [DENY | {"when": "args.amuont_cents > 5"}]}, "amuont_cents"),
    "two rules of one name": ({"rules": [DENY, DENY]}, "no-refunds"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_mistake_is_named_and_placed(gateway, case):
    change, mention = MISTAKES[case]
    gateway.review()
    gateway.run("check")
    gateway.config |= change
    said = gateway.run("check", status=2).output
    assert mention in said.lower()
    assert re.search(r"countersign\.yaml:\d+:\d+", said)


def test_anonymous_needs_a_loopback_listener(gateway):
    gateway.config |= ANONYMOUS | {"public_url": gateway.url}
    gateway.run("check")
    gateway.config["listen"] = f"0.0.0.0:{gateway.port}"
    assert "anonymous" in gateway.run("check", status=2).output


def test_unknown_key_shows_its_place_and_the_nearest_key(gateway, shop_config):
    shop_config["timeuot"] = "5s"
    said = gateway.run("check", status=2).output
    line = gateway.config_file.read_text().splitlines().index("    timeuot: 5s") + 1
    assert f"countersign.yaml:{line}:5" in said
    assert "timeout" in said


def test_misspelt_rule_stops_serve_but_not_review(gateway):
    gateway.config["rules"].append(DENY | {"tools": ["shop.refnud"]})
    gateway.review()
    assert "no-refunds" in gateway.run("serve", status=2).output


def test_check_is_offline(gateway, shop):
    gateway.review()
    shop.ledger.clear()
    gateway.run("check")
    assert not shop.ledger


def test_damaged_lock_is_an_error(gateway):
    gateway.review()
    gateway.lock_file.write_text("<<<<<<< HEAD\n" + gateway.lock_file.read_text())
    assert "countersign.lock" in gateway.run("check", status=2).output


def test_files_saved_on_windows(gateway):
    gateway.review()
    for file in [gateway.config_file, gateway.lock_file]:
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert gateway.serve().client().call("shop__echo").ok


def test_editor_schema_is_current_and_strict(gateway, shop_config):
    schema = json.loads(gateway.run("schema").stdout)
    assert schema == json.loads((ROOT / "countersign.schema.json").read_text())
    jsonschema.validate(gateway.config, schema)
    shop_config["timeuot"] = "5s"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(gateway.config, schema)


def test_edit_takes_effect_without_a_restart(gateway, shop):
    client = gateway.start().client()
    assert client.call("shop__refund").ok
    with gateway.reloading():
        gateway.config["rules"].append(DENY)
    denied = gateway.assert_refused(client.call("shop__refund"), "denied_by_rule")
    assert len(shop.calls) == 1
    assert denied["policy"] != gateway.records(method="tools/call")[0]["policy"]


@pytest.mark.parametrize("case", ["unknown effect", "misspelt tool", "misspelt argument"])
def test_bad_edit_leaves_the_last_good_state(gateway, case):
    change, mention = MISTAKES[case]
    allow = gateway.config["rules"][0]
    gateway.config["rules"].append(DENY)
    client = gateway.start().client()
    with gateway.reloading("reload failed"):
        gateway.config["rules"] = [allow, *change["rules"]]
    eventually(lambda: mention in gateway.log)
    assert client.call("shop__refund", {"amount_cents": 1}).decision["reason"] == "denied_by_rule"
    assert client.call("shop__echo").ok
    with gateway.reloading():
        gateway.config["rules"] = [allow]
    assert client.call("shop__refund").ok


def test_sighup_reloads(gateway):
    gateway.start()
    with gateway.reloading():
        gateway.process.send_signal(signal.SIGHUP)
    assert gateway.client().call("shop__echo").ok
