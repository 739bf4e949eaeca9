"""The life of a server's process."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.machine import eventually, is_running
from support.protocol import ERAS, LEGACY


@pytest.fixture
def transport():
    return "stdio"


def test_process_gets_only_the_environment_it_is_given(gateway, shop, shop_config):
    gateway.env |= {"CLOUD_PASSWORD": "private", "SHOP_KEY": "given"}
    shop_config["env"] = {"KEY": "${SHOP_KEY}", "PRICE": "$${5}"}
    shop_config["args"] = [*shop_config["args"], "two words; $HOME *"]
    assert gateway.start().client().call("shop__echo").ok
    for process in shop.processes:
        # Python sets LC_CTYPE by itself when it starts without a locale.
        env = {name: value for name, value in process["env"].items() if name not in ("LANG", "LC_CTYPE")}
        assert env == {
            "KEY": "given",
            "PRICE": "${5}",
            "PATH": os.environ["PATH"],
            "HOME": os.environ["HOME"],
        }
        assert process["args"] == ["two words; $HOME *"]
        assert gateway.folder.samefile(process["cwd"])


@pytest.mark.parametrize("server_era", ERAS)
def test_process_outlives_calls_sessions_and_reloads(gateway, shop):
    gateway.start()
    assert gateway.client().call("shop__echo").ok
    assert gateway.client(LEGACY).call("shop__echo").ok
    with gateway.reloading():
        gateway.config["rules"][0]["name"] = "renamed"
    assert gateway.client(LEGACY, jti="another token").call("shop__echo").ok
    assert len({call.pid for call in shop.calls}) == 1


def test_parallel_first_calls_share_one_process(gateway, shop):
    client = gateway.start().client()
    with ThreadPoolExecutor(50) as pool:
        assert all(pool.map(lambda n: client.call("shop__echo", {"count": n}).ok, range(50)))
    assert len({call.pid for call in shop.calls}) == 1


def test_users_never_share_a_process(gateway, shop):
    gateway.start()
    for caller in [{}, {"sub": "bob"}, {"tenant": "globex"}]:
        assert gateway.client(**caller).call("shop__echo").ok
    assert len({call.pid for call in shop.calls}) == 3


@pytest.mark.parametrize("server_era", ERAS)
def test_crash_fails_the_call_once_and_the_next_starts_afresh(gateway, shop):
    def crash(call):
        os.kill(call.pid, signal.SIGKILL)
        return shop.hang(call)

    shop.handlers["refund"] = crash
    client = gateway.start().client()
    assert gateway.assert_failed(client.call("shop__refund"), "server_failed")["outcome"] == "unknown"
    eventually(lambda: client.call("shop__echo").ok, interval=0.2)
    assert [call.params["name"] for call in shop.calls] == ["refund", "echo"]


def test_no_descendant_outlives_the_gateway(gateway, shop, shop_config):
    wrapper = '(trap "" TERM; exec sleep 60) & echo $! >>children; exec "$@"'
    shop_config["args"] = ["-c", wrapper, "wrapper", shop_config["command"], *shop_config["args"]]
    shop_config["command"] = "sh"
    assert gateway.start().client().call("shop__echo").ok
    pids = [*(gateway.folder / "children").read_text().split(), shop.calls[0].pid]
    assert all(map(is_running, pids[-2:]))
    assert gateway.stop() == 0
    eventually(lambda: not any(map(is_running, pids)))
