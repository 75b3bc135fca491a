"""Command keys, signed commands and states."""

import json
import os
from pathlib import Path
from typing import Any

from .program import NO_BOOT, Case, Program, endpoint, forget_boot

# A secret key takes 256 bytes for each entry of its tables, so only this schema's is kept.
SMALL_SCHEMA = """\
[[field]]
name = "action"
values = ["open", "close", "hold"]
"""

WIDE_SCHEMA = """\
version = 1
field = [
  { name = "source", constant = "centre" },
  { name = "action", values = ["open", "close", -7, true] },
  { name = "urgent", type = "boolean" },
  { name = "level", range = [-3, 60], optional = true },
  { name = "serial", range = [0, 99999], optional = true },
  { name = "target", type = "ipv4" },
  { name = "target6", type = "ipv6", optional = true },
  { name = "note", type = "text", max_bytes = 40, optional = true },
  { name = "data", type = "bytes", optional = true },
]
"""

TRUST_TOML = """\
version = 1

[[key]]
file = "wide.pub"
not_after = 2025-01-31
may_omit = ["level"]

[key.allow]
target = ["10.1.0.0/16"]
action = ["open", "close"]
level = { from = -3, to = 31 }
"""


def commands(sc: Program) -> Case:
    least = {"source": "centre", "action": "open", "urgent": False, "target": "10.1.2.3"}
    most = {"level": -3, "serial": 99999, "target6": "2001:db8::1", "note": "fünf", "data": "00ff"}
    allowed = [least, least | most]
    forbidden = [least | {"action": -7, "urgent": True}, least | {"target": "10.2.0.1"}]
    small = [{"action": action} for action in ["open", "close", "hold"]]

    def sign(key: str, values: list[Any], signed: str) -> Case:
        Path("values").write_text("".join(json.dumps(one) + "\n" for one in values))
        sc(f"command sign --key {key}.key --stream grid --masks 4 lines:values {endpoint(signed)}")
        os.remove("values")
        return {"key": f"{key}.pub", "signed": signed, "values": values}

    for name, schema in [("small", SMALL_SCHEMA), ("wide", WIDE_SCHEMA)]:
        Path(f"{name}.toml").write_text(schema)
        sc(f"command keygen {name} --schema {name}.toml --bits 2048")
    made = [
        sign("wide", allowed + forbidden, "wide.pcap"),
        sign("small", small, "seen.txt"),
        sign("small", small[:1], "unseen.txt"),
    ]
    os.remove("wide.key")
    Path("trust.toml").write_text(TRUST_TOML)

    verify = "command verify --key small.pub --stream grid"
    sc(f"{verify} --state stopped.state lines:seen.txt")
    with sc.started(f"{verify} --state killed.state lines:-") as verifier:
        assert verifier.stdin and verifier.stdout
        verifier.stdin.write(Path("seen.txt").read_bytes())
        assert [json.loads(verifier.stdout.readline()) for _ in small] == small
    forget_boot("killed.state")
    return {"commands": made, "allowed": allowed, "boot": NO_BOOT}
