"""Runs the program that is being released."""

import contextlib
import functools
import json
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Case = dict[str, Any]

# 2025-01-01. A set is dated in the past, so that no later test meets a file from its future.
START = 1_735_689_600
HOUR = 3600
LINES = b"one\n\ncarriage return\r\n\xff\x00 no text\n" + "fünf\n".encode()
NO_BOOT = "00000000-0000-0000-0000-000000000000"


@functools.cache
def faketime_library() -> str:
    """faketime fails if a killed process of the same id has left its semaphore, so try again."""
    ask = "faketime -m -f +0 printenv LD_PRELOAD"
    return subprocess.check_output(["sh", "-c", f"{ask} || {ask} || {ask}"], text=True).strip()


class Program:
    """The program, on a clock that starts at START."""

    def __init__(self, path: Path, state: str) -> None:
        self.path, self.state, self.offset = path, state, START - int(time.time())
        self.preload = faketime_library()

    def now(self) -> int:
        return int(time.time()) + self.offset

    def skip(self, seconds: int) -> None:
        self.offset += seconds

    @contextlib.contextmanager
    def started(self, arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        environment = os.environ | {
            "LD_PRELOAD": self.preload,
            "FAKETIME": f"{self.offset:+}",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "STATE_DIRECTORY": self.state,
        }
        command, pipe = [str(self.path), *shlex.split(arguments)], subprocess.PIPE
        with subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def __call__(self, arguments: str) -> bytes:
        with self.started(arguments) as process:
            return finish(process)

    @contextlib.contextmanager
    def keeping_state(self) -> Iterator[None]:
        """Makes the state directory a part of the set."""
        usual, self.state = self.state, os.path.abspath("state")
        os.mkdir(self.state)
        yield
        self.state = usual

    @contextlib.contextmanager
    def server(self, options: str) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
        with self.started(f"receipt serve --http 127.0.0.1:0 {options}") as process:
            yield process, int(wait_for(process, rb"listening on http://\S+:(\d+)")[1])
            process.terminate()
            finish(process)


def finish(process: subprocess.Popen[bytes]) -> bytes:
    output, errors = process.communicate(timeout=600)
    if process.returncode:
        raise SystemExit(f"{process.args!r} failed: {errors.decode()}")
    return output


def endpoint(name: str) -> str:
    return f"lines:{name}" if name.endswith(".txt") else name


def json_lines(output: bytes) -> list[Case]:
    return [json.loads(line) for line in output.splitlines()]


def wait_for(process: subprocess.Popen[bytes], pattern: bytes) -> re.Match[bytes]:
    """Reads the process's messages up to the first that matches."""
    assert process.stderr
    said = b""
    while not (found := re.search(pattern, said)):
        line = process.stderr.readline()
        if not line:
            raise SystemExit(f"{process.args!r} has ended: {said.decode()}")
        said += line
    return found


def forget_boot(state: str) -> None:
    """A set names nothing of the machine that made it."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    for path in [Path(state), Path(f"{state}.mark")]:
        path.write_text(path.read_text().replace(boot, NO_BOOT))
