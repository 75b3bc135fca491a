"""The clock of a host, which the soak steps for a moment and then sets right."""

import importlib
import math
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# No step lies between one that --max-age covers at any age that a link allows, and one that is
# far. The far ones differ, so that a signer's never cancels a verifier's.
NEAR, FAR = 2, 60
STEPS = {"signer": (3600, -3600, NEAR, -NEAR), "verifier": (86_400, -86_400, NEAR, -NEAR)}


@dataclass
class Step:
    seconds: int
    began: float
    ended: float = math.inf


class Clock:
    """For the processes that are given `env`."""

    def __init__(self, path: Path) -> None:
        if (tests := str(Path(__file__).resolve().parents[2] / "tests")) not in sys.path:
            sys.path.append(tests)
        self.host = importlib.import_module("evolving").HostClock(str(path))
        self.env: dict[str, str] = self.host.env
        self.steps: list[Step] = []

    def step(self, seconds: int) -> None:
        self.steps.append(Step(seconds, time.time()))
        self.host.step(seconds)

    def set_right(self) -> None:
        self.host.step(0)
        self.steps[-1].ended = time.time()

    def is_far_off(self) -> bool:
        return bool(abs(self.host.stepped) > FAR)

    def has_shown(self, micros: int) -> bool:
        """Whether it showed this time during a step. A command's time is cut to milliseconds."""
        return any(s.began - 0.001 <= micros / 1e6 - s.seconds <= s.ended for s in self.steps)
