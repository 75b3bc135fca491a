"""Plain logs under test."""

import json
import os
import time
from pathlib import Path

from program import Running, sigcast, wait_until


def numbered(first, last, word="line"):
    return b"".join(f"{word} {n}\n".encode() for n in range(first, last + 1))


def append(text, name="app.log"):
    with open(name, "ab") as log:
        log.write(text)


def sign(more="app.log", key="k", **options):
    return sigcast(f"log sign --key {key}.key {more}", **options)


def files(pattern="app.log*"):
    return sorted(map(str, Path().glob(pattern)))


def check(more="", names=None, key="k", status=0):
    """The report, whose `found` has what is neither verified nor late, as short tuples."""
    names = files() if names is None else names
    done = sigcast(f"log verify --key {key}.pub --json {more}", *names, status=status)
    report = json.loads(done.stdout)
    assert report["verified"] == (done.returncode == 0)
    places = ("verdict", "file", "line", "count")
    report["found"] = [
        tuple(finding[place] for place in places) if "file" in finding else finding["verdict"]
        for finding in report["findings"]
        if finding["verdict"] != "late"
    ]
    report["signed"] = report["lines"]["verified"] + report["lines"]["late"]
    return report


def segments(name="app.log"):
    return sorted(Path(f"{name}.sigcast").glob("*.sig"))


def signatures(name="app.log"):
    return b"".join(path.read_bytes() for path in segments(name))


def wait_for_signed(count, key="k"):
    def signed():
        done = sigcast(f"log verify --key {key}.pub --json", *files(), status=(0, 1, 2))
        lines = json.loads(done.stdout)["lines"] if done.returncode < 2 else {}
        return lines.get("verified", 0) + lines.get("late", 0)

    wait_until(lambda: signed() == count)


def age(name, seconds):
    os.utime(name, (time.time() - seconds,) * 2)


class Follower(Running):
    def __init__(self, more="app.log", key="k", command=None, **options):
        command = command or f"log sign --follow --key {key}.key {more}"
        super().__init__(command, "following", **options)
