"""Forward-secure keys under test, and a clock that a test can set."""

import base64
import functools
import json
import os
import re
import struct
import tempfile
from pathlib import Path

import pytest

from program import ROOT, need, sigcast, tool
from reference.forward import ForwardKey
from scripts.make_released.program import faketime_library

HOUR, DAY = 3600, 86_400
# The seconds that a step of the clock must last to be followed.
PATIENCE = 180


def keygen(options="--period 1h --lifetime 30d", **more):
    """Replaces the key pair `k`."""
    os.remove("k.key")
    os.remove("k.pub")
    sigcast(f"keygen k --forward {options}", **more)
    return ForwardKey.from_pem(Path("k.pub").read_text())


def stored_period(path="k.key"):
    return json.loads(sigcast(f"inspect --json {path}").stdout)["stored_period"]


def secret_bytes(path="k.key"):
    sections = re.findall(r"BEGIN [A-Z ]+-----(.*?)-----END", Path(path).read_text(), re.S)
    return [base64.b64decode(section) for section in sections]


def clock(offset):
    """The environment of a process whose clock is off by `offset`, until the next call."""
    need("faketime")
    Path("offset.new").write_text(offset)
    os.replace("offset.new", "offset")
    return os.environ | {
        "LD_PRELOAD": faketime_library(),
        "FAKETIME_TIMESTAMP_FILE": os.path.abspath("offset"),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


@functools.cache
def _built_host_clock():
    place = tempfile.TemporaryDirectory()
    tool(f"cc -shared -fPIC -Wall -Werror {ROOT}/tests/host_clock.c -o {place.name}/host_clock.so")
    return place


class HostClock:
    """The wall clock and the time since boot of the processes that are given `env`."""

    def __init__(self, name="host"):
        self.path = Path(f"{name}.clock").resolve()
        self.path.touch()
        self.stepped = self.passed = 0
        self.step(0)

    @property
    def env(self):
        library = f"{_built_host_clock().name}/host_clock.so"
        return os.environ | {"LD_PRELOAD": library, "HOST_CLOCK": str(self.path)}

    def step(self, seconds):
        """Sets the wall clock off by so much."""
        self.stepped = seconds
        self._publish()

    def let_pass(self, seconds):
        """Moves both clocks on, as a suspend does."""
        self.passed += seconds
        self._publish()

    def _publish(self):
        with open(self.path, "r+b", buffering=0) as file:
            file.write(struct.pack("qq", self.stepped, self.passed))


def memory_of(process):
    """Each region that the process can write."""
    try:
        with open(f"/proc/{process.pid}/mem", "rb") as memory:
            for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                if line.split()[1].startswith("rw"):
                    memory.seek(start)
                    yield memory.read(end - start)
    except PermissionError:
        pytest.skip("only a privileged user can read the program's memory")


def cargo(datagram):
    """b"A" for an announcement, b"S" for a seal, b"M" for a manifest, and otherwise None."""
    return datagram[3:4] if datagram.startswith(b"\xe1SC") else None
