"""Official clients call published servers through one endpoint, with a real provider's token."""

import pytest

from support.gateway import Gateway
from support.protocol import ERAS
from support.provider import Provider
from support.real_servers import filesystem_server, git_server
from support.sdk import SDKS, drive


@pytest.fixture(scope="module")
def provider():
    with Provider().running() as provider:
        yield provider


@pytest.fixture(scope="module")
def real(provider, tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("real"))
    gateway.config["identity"]["issuers"] = [provider.config]
    gateway.add_server("files", filesystem_server(gateway.folder / "docs"), tools={})
    gateway.add_server("git", git_server(gateway.folder / "repo"), tools={"git_log": {"tier": "read"}})
    for rule in gateway.config["rules"]:
        rule["who"] = '"developers" in user.roles'
    try:
        yield gateway.start()
    finally:
        gateway.stop()
        print(gateway.log)


@pytest.mark.parametrize("sdk", SDKS)
def test_lists_and_calls_both_servers(real, provider, sdk):
    url = f"{real.url}/mcp"
    calls = [
        ("files__read_text_file", {"path": str(real.folder / "docs/note.txt")}),
        ("git__git_log", {"repo_path": str(real.folder / "repo")}),
        ("files__read_text_file", {"path": str(real.folder / "docs/note.txt"), "undeclared": 1}),
    ]
    before = len(real.records(method="tools/call"))

    seen = drive(sdk, url, provider.token(url), calls)

    assert seen["version"] == SDKS[sdk]
    assert {"files__read_text_file", "files__write_file", "git__git_log"} <= set(seen["tools"])
    note, log, refused = seen["results"]
    assert note["content"][0]["text"] == "Grüße from the disk"
    assert note["structuredContent"] == {"content": "Grüße from the disk"}
    assert "Plant a tree" in log["content"][0]["text"]
    assert refused["isError"] is True
    assert refused["_meta"]["countersign/decision"]["reason"] == "invalid_arguments"
    records = real.records(method="tools/call")[before:]
    assert [each["verdict"] for each in records] == ["allowed", "allowed", "denied"]
    assert {(each["caller"]["issuer"], each["caller"]["tenant"]) for each in records} == {
        (provider.url, "acme")
    }


@pytest.mark.parametrize("sdk", ["python-auto", "typescript1-legacy"])
def test_one_server_under_its_own_names(real, provider, sdk):
    url = f"{real.url}/mcp/git"
    seen = drive(sdk, url, provider.token(url), [("git_log", {"repo_path": str(real.folder / "repo")})])
    assert all(name.startswith("git_") and "__" not in name for name in seen["tools"])
    assert "Plant a tree" in seen["results"][0]["content"][0]["text"]


@pytest.mark.parametrize("era", ERAS)
def test_a_refused_call_leaves_the_disk_alone(real, provider, era):
    client = real.client_with(provider.token(f"{real.url}/mcp"), era)
    folder = real.folder / "docs" / era
    real.assert_refused(
        client.call("files__create_directory", {"path": str(folder), "mode": 7}), "invalid_arguments"
    )
    assert not folder.exists()
    assert client.call("files__create_directory", {"path": str(folder)}).ok
    assert folder.is_dir()
