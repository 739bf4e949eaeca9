"""Copies the interpreter that runs this into a root folder under argv[1], once, and prints its path."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

INTERPRETER = Path(sys.executable).resolve()
LIBRARY = Path(os.__file__).parent
# Installed packages, local settings, and what only builds or tests Python.
LEFT_OUT = ["*-packages", "*customize.*", "config-*", "test", "idlelib", "ensurepip", "*.opt-?.pyc"]


def shared_libraries() -> dict[str, Path]:
    """Where each belongs in the root, and where it is now."""
    programs = [INTERPRETER, *LIBRARY.glob("lib-dynload/*.so")]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = re.findall(r"(?m)^\t(?:(\S+) => )?(/.*) \(0x", listing)
    return {f"usr/lib/{Path(name or path).name}": Path(path) for name, path in found}


def fill(root: Path) -> None:
    for folder in ["usr/bin", "usr/lib", "dev", "proc", "sys", "tmp"]:
        (root / folder).mkdir(parents=True)
    # Loaders and interpreters differ in which of these they search.
    for link, target in [("lib", "usr/lib"), ("lib64", "usr/lib"), ("usr/lib64", "lib")]:
        (root / link).symlink_to(target)
    for place, source in (shared_libraries() | {"usr/bin/python3": INTERPRETER}).items():
        shutil.copy(source, root / place)
    shutil.copytree(LIBRARY, root / "usr/lib" / LIBRARY.name, ignore=shutil.ignore_patterns(*LEFT_OUT))
    # The code runs as nobody, whatever the modes of the originals.
    for path in [root, *root.rglob("*")]:
        path.chmod(0o755)


def main(cache: Path) -> None:
    version = (INTERPRETER, INTERPRETER.stat().st_mtime_ns, sys.version)
    root = cache / hashlib.sha256(repr(version).encode()).hexdigest()[:16]
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            draft = cache / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            fill(draft)
            draft.rename(root)
    print(root)


main(Path(sys.argv[1]))
