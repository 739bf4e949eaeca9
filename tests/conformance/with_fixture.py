"""Runs a command with the fixture server's URL as its last argument.

Usage: with_fixture.py NODE ERA COMMAND...
"""

import subprocess
import sys
from pathlib import Path

FIXTURE = Path(__file__).parent / "fixture" / "main.mjs"


def main(node, era, *command):
    fixture = subprocess.Popen([node, FIXTURE, "--era", era], stdout=subprocess.PIPE, text=True)
    try:
        url = fixture.stdout.readline().strip()
        if not url:
            sys.exit("the fixture server did not start")
        return subprocess.call([*command, url])
    finally:
        fixture.kill()
        fixture.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
