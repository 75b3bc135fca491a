"""The verifiers that are not the program: the web's, the device's and the reference command."""

import contextlib
import functools
import gzip
import io
import json
import shutil
import subprocess
import tempfile
from base64 import b64encode
from pathlib import Path
from unittest import mock

import pytest

from program import HUNG, ROOT, need, tool
from reference import __main__ as reference_command
from scripts import device

# Tests with this mark share one worker, which builds each verifier once.
BUILDS = pytest.mark.xdist_group("portable")
PLACE = tempfile.TemporaryDirectory()


def vectors(name):
    return json.loads((ROOT / f"docs/vectors/{name}.json").read_text())


def released(name):
    path = ROOT / "tests/released/0.1.0" / name
    return path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())


def pem(ed25519):
    digits = b64encode(bytes.fromhex(f"302a300506032b6570032100{ed25519}"))
    return b"-----BEGIN PUBLIC KEY-----\n%s\n-----END PUBLIC KEY-----\n" % digits


@functools.cache
def page():
    need("npm")
    tool(f"{ROOT}/scripts/build-web {PLACE.name}/verify.html", timeout=4 * HUNG)
    return Path(PLACE.name, "verify.html")


@functools.cache
def project():
    """A Node project outside the checkout, in which the packed package is installed."""
    page()
    place = Path(PLACE.name, "project")
    place.mkdir()
    packed = tool(f"npm pack --silent --pack-destination {place}", cwd=ROOT / "web").decode()
    (place / "package.json").write_text('{"type": "module"}')
    tool(f"npm install --offline --no-audit ./{packed.strip()}", cwd=place)
    shutil.copy(ROOT / "web/tests/driver.js", place)
    return place


def in_node(calls):
    """Each call is the name of a function of the package, and its arguments."""
    given = json.dumps(list(calls), default=lambda data: {"hex": data.hex()})
    return json.loads(tool("node driver.js", cwd=project(), input=given.encode()))


@functools.cache
def device_library():
    need("arm-none-eabi-gcc", "qemu-system-arm")
    device.build_library()


def on_device(calls):
    device_library()
    try:
        return device.drive(Path.cwd(), calls)
    except subprocess.CalledProcessError as failure:
        pytest.fail(f"{failure}: {failure.stderr}")


def reference(*arguments):
    """The exit status of sigcast-reference, and what it prints. For speed, it runs in here."""
    printed = io.StringIO()
    with (
        mock.patch("sys.argv", ["sigcast-reference", *arguments]),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        status = reference_command.main()
    assert "Traceback" not in errors.getvalue(), errors.getvalue()
    return status, json.loads(printed.getvalue()) if status < 2 else errors.getvalue()
