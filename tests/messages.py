"""What the tests of messages share."""

import os
import subprocess
import sys
from pathlib import Path

from bindings import PYTHON_PLACE, py
from program import HUNG, ROOT


def signer_of(name):
    return py.MessageSigner(py.SecretKey.parse(Path(f"{name}.key").read_bytes()))


def public(name):
    return py.PublicKey.parse(Path(f"{name}.pub").read_bytes())


def example(broker, server):
    """The outcomes that an example prints."""
    script = ROOT / f"examples/messages/with_{broker}.py"
    printed = subprocess.run(
        [sys.executable, script, "k.key", "k.pub", server.address],
        env={**os.environ, "PYTHONPATH": PYTHON_PLACE.name},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=HUNG,
    ).stdout
    return [line.split()[0] for line in printed.splitlines()]
