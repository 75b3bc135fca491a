"""Runs each lane on a thread of its own, and prints the verdict."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

from . import __doc__ as description
from .clock import Clock
from .lane import KINDS, Lane
from .outages import Isolated
from .outcome import Outcome, summary
from .receipts import Office
from .setting import Setting

LANES: dict[str, type[Lane | Office | Isolated]] = {
    **dict.fromkeys(KINDS, Lane),
    "receipts": Office,
    "outages": Isolated,
}
PROGRESS_EVERY = 60


def run(setting: Setting, outcome: Outcome) -> None:
    try:
        setting.place.mkdir()
        LANES[outcome.name](setting, outcome).run()
    except Exception:
        outcome.fault("the lane broke off", traceback.format_exc())
    finally:
        for process in setting.processes:
            process.kill()
            process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.soak", description=description)
    parser.add_argument("--program", default="target/release/sigcast", help="a build of sigcast")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--lanes", nargs="+", choices=LANES, default=LANES)
    arguments = parser.parse_args()
    if not (program := shutil.which(arguments.program)):
        parser.error(f"{arguments.program} is no program; build it, or give --program")
    if not 0 < arguments.minutes <= 24 * 60:
        parser.error("--minutes is more than 0, and at most a day")

    place, interrupted = Path(tempfile.mkdtemp(prefix="sigcast-soak-")), threading.Event()
    try:
        # The first one builds the library that all lanes preload.
        Clock(place / "first")
    except ImportError as error:
        shutil.rmtree(place)
        parser.error(f"{error}; use target/venv/bin/python, which scripts/test sets up")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupted.set())
    outcomes = [Outcome(name) for name in LANES if name in arguments.lanes]
    began, threads = time.monotonic(), []
    for outcome in outcomes:
        rng, seconds = random.Random(f"{arguments.seed} {outcome.name}"), arguments.minutes * 60
        setting = Setting(os.path.abspath(program), place / outcome.name, seconds, rng, interrupted)
        threads.append(threading.Thread(target=run, args=(setting, outcome)))
        threads[-1].start()
    for thread in threads:
        thread.join(PROGRESS_EVERY)
        while thread.is_alive():
            minutes = (time.monotonic() - began) / 60
            print(f"{minutes:.0f} min:", "; ".join(o.progress() for o in outcomes), file=sys.stderr)
            thread.join(PROGRESS_EVERY)

    load = sum(os.times()[:4]) / (time.monotonic() - began)
    print(f"{arguments.minutes:g} minutes, seed {arguments.seed}, {load:.0%} of one core\n")
    print(summary(outcomes))
    if interrupted.is_set() or any(outcome.faults for outcome in outcomes):
        print(f"{'INTERRUPTED' if interrupted.is_set() else 'FAILED'}; the logs are in {place}")
        return 1
    shutil.rmtree(place)
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
