"""`audit verify` names what was done to the record."""

import re
import sqlite3
from contextlib import closing

import pytest

from support.machine import eventually


@pytest.fixture
def recorded(gateway):
    """A stopped gateway with nine records, checkpointed in the store and in a file."""
    gateway.config["audit"] = {"checkpoints": "checkpoints.jsonl"}
    client = gateway.start().client()
    for number in range(9):
        assert client.call("shop__echo", {"count": number}).ok
    assert gateway.stop() == 0
    assert [each["seq"] for each in gateway.records()] == list(range(1, 10))
    verify(gateway, status=0)
    return gateway


def verify(gateway, status):
    file = gateway.folder / "checkpoints.jsonl"
    return gateway.run("audit", "verify", "--checkpoints", file, status=status).output.replace(
        str(gateway.folder), ""
    )


def tamper(gateway, script):
    with closing(sqlite3.connect(gateway.database)) as database:
        for (trigger,) in database.execute(
            "SELECT name FROM sqlite_schema WHERE type = 'trigger'"
        ).fetchall():
            database.execute(f'DROP TRIGGER "{trigger}"')
        database.executescript(script)
        assert database.total_changes


SWAP = """
    UPDATE records SET seq = -1 WHERE seq = 4;
    UPDATE records SET seq = 4 WHERE seq = 5;
    UPDATE records SET seq = 5 WHERE seq = -1;
"""

TAMPERING = {
    "edited": ("UPDATE records SET body = replace(body, 'alice', 'bobby') WHERE seq = 4", "4"),
    "last edited": ("UPDATE records SET body = replace(body, 'alice', 'bobby') WHERE seq = 9", "9"),
    "removed": ("DELETE FROM records WHERE seq = 4", "4"),
    "first removed": ("DELETE FROM records WHERE seq = 1", "1"),
    "reordered": (SWAP, "4"),
    "hidden from look-ups": ("INSERT INTO spans VALUES (6, 1, '0', '0')", "1"),
    "tail cut off": ("DELETE FROM records WHERE seq > 6", "[679]"),
}


@pytest.mark.parametrize("case", TAMPERING)
def test_tampering_is_named(recorded, case):
    script, number = TAMPERING[case]
    tamper(recorded, script)
    said = recorded.run("audit", "verify", status=1).output.replace(str(recorded.folder), "")
    assert re.search(rf"\b{number}\b", said), said


def test_checkpoints_kept_elsewhere_reveal_a_tail_cut_with_its_checkpoint(recorded):
    tamper(recorded, "DELETE FROM records WHERE seq > 6; DELETE FROM checkpoints")
    assert re.search(r"\b9\b", verify(recorded, status=1))


def test_new_records_do_not_cover_up_a_cut_tail(recorded):
    tamper(recorded, "DELETE FROM records WHERE seq > 6; DELETE FROM checkpoints")
    client = recorded.serve().client()
    for _ in range(5):
        assert client.call("shop__echo").ok
    recorded.stop()
    verify(recorded, status=1)


def test_chain_continues_after_a_restart(recorded):
    assert recorded.serve().client().call("shop__echo").ok
    verify(recorded, status=0)
    assert recorded.records()[-1]["seq"] == 10


def test_checkpoints_are_written_while_serving(gateway):
    gateway.config["audit"] = {"checkpoints": "checkpoints.jsonl", "checkpoint_every": "200ms"}
    assert gateway.start().client().call("shop__echo").ok
    file = gateway.folder / "checkpoints.jsonl"
    eventually(lambda: file.exists() and file.read_text())
    gateway.kill()
    verify(gateway, status=0)
    tamper(gateway, "DELETE FROM records")
    verify(gateway, status=1)
