"""Puts the gateway in front of a command's last argument, a server's URL, and runs the command.

Usage: with_gateway.py COUNTERSIGN FOLDER COMMAND... URL

The port is fixed, so run it under `isolated`. FOLDER keeps the configuration, lock and store.
"""

import http.client
import subprocess
import sys
import time
from pathlib import Path

import yaml

LISTEN = "127.0.0.1:8750"
START_SECONDS = 20


def main(countersign, folder, *command):
    *command, url = command
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "countersign.yaml").write_text(yaml.safe_dump(configuration(url), sort_keys=False))
    subprocess.run([countersign, "review", "--accept-all"], cwd=folder, check=True, timeout=START_SECONDS)
    gateway = subprocess.Popen([countersign, "serve"], cwd=folder)
    try:
        wait_until_ready(gateway)
        status = subprocess.call([*command, f"http://{LISTEN}/mcp/fixture"])
        if gateway.poll() is not None:
            sys.exit(f"the gateway exited with status {gateway.returncode}")
        return status
    finally:
        gateway.kill()
        gateway.wait()


def configuration(url):
    return {
        "listen": LISTEN,
        "identity": {"anonymous": {"user": "me"}},
        "servers": {
            "fixture": {
                "url": url,
                "trust": "trusted",
                # An outbound tool is held once the run has read internal data.
                "outbound": False,
                "asks": ["elicitation", "sampling", "roots"],
                "tools": {"*": {"tier": "read"}},
            }
        },
        "rules": [{"name": "all", "tools": ["*"], "resources": ["*"], "prompts": ["*"], "then": "allow"}],
    }


def wait_until_ready(gateway):
    deadline = time.monotonic() + START_SECONDS
    while not is_ready():
        if gateway.poll() is not None or time.monotonic() > deadline:
            sys.exit("the gateway did not become ready")
        time.sleep(0.02)


def is_ready():
    connection = http.client.HTTPConnection(LISTEN, timeout=START_SECONDS)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
