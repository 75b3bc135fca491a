"""Forward-secure keys under test, and a clock that a test can set."""

import base64
import json
import os
import re
from pathlib import Path

from program import sigcast, tool
from reference.forward import ForwardKey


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
    Path("offset.new").write_text(offset)
    os.replace("offset.new", "offset")
    return os.environ | {
        "LD_PRELOAD": tool("faketime -m -f +0 printenv LD_PRELOAD").decode().strip(),
        "FAKETIME_TIMESTAMP_FILE": os.path.abspath("offset"),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


def cargo(datagram):
    """b"A" for an announcement, b"S" for a seal, b"M" for a manifest, and otherwise None."""
    return datagram[3:4] if datagram.startswith(b"\xe1SC") else None
