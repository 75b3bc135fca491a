"""What a lane is given: the program, a directory, a length of time and its dice."""

import os
import random
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals
from typing import IO

# The longest wait for what should take milliseconds.
PATIENCE = 20
RESTART_EVERY = 25
# They would lead a verifier to the state of whoever runs the soak.
STATE_VARIABLES = ("XDG_STATE_HOME", "STATE_DIRECTORY")


@dataclass
class Setting:
    program: str
    place: Path
    seconds: float
    rng: random.Random
    interrupted: threading.Event
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def spawn(
        self, arguments: str, log: IO[bytes] | int, env: Mapping[str, str] = os.environ
    ) -> subprocess.Popen[bytes]:
        env = {"XDG_STATE_HOME": str(self.place / "state")} | {
            name: value for name, value in env.items() if name not in STATE_VARIABLES
        }
        # In a group of its own, so that Ctrl-C is no restart that nobody planned.
        process = subprocess.Popen(
            [self.program, *shlex.split(arguments)],
            cwd=self.place,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        self.processes.append(process)
        return process

    def make_keys(self, commands: list[str]) -> None:
        for process in [self.spawn(command, subprocess.PIPE) for command in commands]:
            said = process.communicate(timeout=10 * PATIENCE)[1]
            if process.returncode:
                raise RuntimeError(f"no key was made: {said.decode()}")

    def restarts(self, roles: list[str]) -> list[tuple[float, str, Signals]]:
        """Each role gets both signals, however short the run."""
        pairs = max(1, round(self.seconds / RESTART_EVERY / 2))
        return sorted(
            (self.rng.uniform(0.1, 0.8 if pairs == 1 else 0.99) * self.seconds, role, how)
            for role in roles
            for how in [SIGTERM, SIGKILL] * pairs
        )

    def ticks(
        self, roles: list[str], pause: float, has_more: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[float, str, Signals | None]]:
        """The time since the start, and the role that is to be restarted now, if any."""
        due, began = self.restarts(roles), time.monotonic()
        while not self.interrupted.wait(pause):
            elapsed = time.monotonic() - began
            if due and due[0][0] <= elapsed:
                yield elapsed, *due.pop(0)[1:]
            elif elapsed < self.seconds or has_more():
                yield elapsed, "", None
            else:
                return
