"""The states of a microcontroller's verifiers."""

import base64
import os
import tempfile
from pathlib import Path

from .. import device
from .commands import SMALL_SCHEMA
from .program import (
    Case,
    Program,
)


def devices(sc: Program) -> Case:
    """Each verifier has accepted the first of two datagrams."""
    Path("grid.toml").write_text(SMALL_SCHEMA)
    Path("plain.txt").write_text('{"action": "open"}\n')
    sc("keygen meter")
    sc("command keygen grid --schema grid.toml --bits 2048")
    made = []
    for scheme, key, sign, call in [
        (
            "ed25519",
            base64.b64decode(Path("meter.pub").read_text().split("-----")[2])[-32:],
            "sign --key meter.key",
            b"p",
        ),
        (
            "commands",
            device.bare_command_key(Path("grid.pub").read_text()),
            "command sign --key grid.key --masks 4",
            b"c",
        ),
    ]:
        signed = [sc(f"{sign} --stream east lines:plain.txt lines:-").split() for _ in range(2)]
        seen, unseen = (base64.b64decode(lines[0]) for lines in signed)
        calls = [
            *device.start(scheme, key, "east"),
            (device.NO_CLOCK, call + seen),
            (0, call.upper()),
        ]
        with tempfile.TemporaryDirectory() as place:
            _, (status, _), (_, state) = device.drive(Path(place), calls)
        assert status == "ok"
        Path(f"{scheme}.state").write_bytes(state)
        made.append(
            {"scheme": scheme, "key": key.hex(), "seen": seen.hex(), "unseen": unseen.hex()}
        )
    for name in ["grid.toml", "grid.key", "grid.pub", "meter.key", "meter.pub", "plain.txt"]:
        os.remove(name)
    return {"verifiers": made}
