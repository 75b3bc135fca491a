"""Makes a release's files in every format, which tests/test_released.py opens ever after.

    python3 -m scripts.make_released target/release/sigcast tests/released/VERSION

It needs the tools that scripts/test installs, and runs in a network namespace of its own. Each part
of the set has a `cases.json`, which says what its files must give.
"""

import argparse
import contextlib
import functools
import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .. import device
from .commands import commands
from .devices import devices
from .flows import flows, forward
from .groups import group, tunnel
from .logs import logs
from .program import (
    Case,
    Program,
)
from .receipts import receipts
from .trust import trust


def pack(made: Path) -> None:
    """Drops the locks, compresses what is large, and lists all with its hash."""
    for path in [path for path in made.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        packed = gzip.compress(content, mtime=0)
        if path.suffix == ".lock":
            path.unlink()
        elif path.name != "cases.json" and len(content) - len(packed) > 1500:
            Path(f"{path}.gz").write_bytes(packed)
            path.unlink()
    sums = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(made)}\n"
        for path in sorted(made.rglob("*"))
        if path.is_file()
    ]
    (made / "SHA256SUMS").write_text("".join(sums))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program", type=Path, help="the sigcast that is being released")
    parser.add_argument("directory", type=Path, help="where the set goes; it must not exist")
    arguments = parser.parse_args()
    if arguments.directory.exists():
        parser.error(f"{arguments.directory} exists, and a released set never changes")
    if not shutil.which("faketime"):
        parser.error("faketime is not installed")
    if os.getpid() != 1:
        # This may download, so it comes before the namespace.
        device.build_library()
        apart = [
            "unshare",
            "--map-root-user",
            "--net",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        os.execvp("unshare", [*apart, *sys.orig_argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as made, tempfile.TemporaryDirectory() as state:
        sc = Program(arguments.program.resolve(), state)

        def part(name: str, make: Callable[[], Case]) -> None:
            Path(made, name).mkdir()
            with contextlib.chdir(Path(made, name)):
                Path("cases.json").write_text(json.dumps(make(), indent=1) + "\n")

        part("flows", lambda: flows(sc))
        part("forward", lambda: forward(sc))
        part("receipts", lambda: receipts(sc))
        part("commands", lambda: commands(sc))
        part("group-compact", lambda: group(sc, ""))
        part("group-incremental", lambda: group(sc, "--incremental"))
        for make in [tunnel, logs, trust, devices]:
            part(make.__name__, functools.partial(make, sc))
        pack(Path(made))
        shutil.copytree(made, arguments.directory, copy_function=shutil.copyfile)
        arguments.directory.chmod(0o755)


if __name__ == "__main__":
    main()
