"""sigcast-reference ends with the program's exit status."""

import gzip
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from logs import append, numbered
from portable import pem, reference, released, vectors
from program import ROOT, sigcast, tool


def status(*arguments, key="k.pub"):
    return reference("--key", key, *arguments)[0]


def edits(lines, count):
    rng = random.Random(len(lines))
    yield from (lines, lines[1:], lines[:-1], lines + lines[:1], [*lines, b"unsigned"])
    for _ in range(count):
        edited, at, other = list(lines), rng.randrange(len(lines)), rng.randrange(len(lines))
        match rng.randrange(4):
            case 0:
                del edited[at]
            case 1:
                edited.insert(other, edited.pop(at))
            case 2:
                edited.insert(other, edited[at])
            case _:
                place = rng.randrange(len(edited[at]))
                edited[at] = edited[at][:place] + b"A" + edited[at][place + 1 :]
        yield edited


def compare_lines(text, key, options=(), count=12):
    statuses = []
    for lines in edits(text.split(), count):
        Path("edited").write_bytes(b"\n".join(lines) + b"\n")
        for more in ([], ["--partial"]):
            done = sigcast(f"verify --key {key} lines:edited", *options, *more, status=(0, 1, 2))
            changed = [text.split().index(it) if it in text.split() else None for it in lines]
            assert status("edited", *options, *more, key=key) == done.returncode, (
                more,
                str(changed),
            )
            statuses.append(done.returncode)
    assert statuses[0] == 0 and 1 in statuses


def released_lines():
    for part in ("flows", "forward"):
        for case in json.loads(released(f"{part}/cases.json"))["flows"]:
            if case["signed"].endswith(".txt") and "manifests" not in case:
                yield pytest.param(part, case, id=f"{part}/{case['signed']}")


@pytest.mark.parametrize("part, case", list(released_lines()))
def test_released_lines(part, case):
    Path("key.pub").write_bytes(released(f"{part}/{case['key']}"))
    compare_lines(released(f"{part}/{case['signed']}"), "key.pub", shlex.split(case["options"]), 3)


@pytest.mark.parametrize(
    "keygen, options",
    [
        ("", "--block 4"),
        ("", "--block 3 --node-bytes 16"),
        ("--forward --lifetime 1d", "--block 4"),
    ],
)
def test_signed_lines_must_be_whole(keygen, options):
    sigcast(f"keygen s {keygen}")
    long = b"x" * 200_000 if "4" in options else b""
    Path("plain").write_bytes(numbered(1, 4) + long + b"\n" + numbered(5, 9))
    runs = [sigcast(f"sign --key s.key {options} lines:plain lines:-").stdout for _ in range(2)]
    compare_lines(runs[0], "s.pub", count=25)
    compare_lines(b"".join(runs), "s.pub", count=25)


@pytest.mark.parametrize("vector", vectors("logs")["logs"], ids=lambda vector: vector["name"])
def test_published_logs(vector):
    Path("key.pub").write_bytes(pem(vectors("logs")["public_key"]))
    Path("app.log.sigcast").mkdir()
    Path("app.log.sigcast/0.sig").write_bytes(bytes.fromhex(vector["signatures"]))
    names = [f"app.log.{age}".removesuffix(".0") for age in range(len(vector["files"]))]
    for name, text in zip(names, reversed(vector["files"]), strict=True):
        Path(name).write_bytes(bytes.fromhex(text))
    assert status(*names, key="key.pub") == int(vector["result"] != "intact")


def test_a_rotated_log_in_any_order():
    for first in (1, 11, 21):
        append(numbered(first, first + 9))
        sigcast("log sign --key k.key app.log")
        if first < 21:
            Path("app.log").rename(f"app.log.{first}")
    Path("app.log.1.gz").write_bytes(gzip.compress(Path("app.log.1").read_bytes()))
    os.remove("app.log.1")
    append(b"not yet signed\n")
    names = ["app.log.11", "app.log.sigcast", "app.log", "app.log.1.gz"]
    said = reference("--key", "k.pub", *names)[1]
    assert (said["verified_lines"], said["not_yet_signed"]) == (30, 1)
    assert status("app.log") == sigcast("log verify --key k.pub app.log", status=1).returncode
    for name in ("app.log", "app.log.11"):
        original = Path(name).read_bytes()
        for lines in edits(original.splitlines(), 12):
            Path(name).write_bytes(b"\n".join(lines) + b"\n")
            done = sigcast("log verify --key k.pub", *names, status=(0, 1))
            assert status(*names) == done.returncode, lines
        Path(name).write_bytes(original)
    Path("app.log.1.gz").write_bytes(Path("app.log.1.gz").read_bytes() + b"forged\n")
    assert status(*names) == 1


def test_files_as_editors_save_them_and_mistakes():
    Path("plain").write_text("one\ntwo\n")
    text = sigcast("sign --key k.key lines:plain lines:-").stdout.decode()
    for encoding in ("utf-8-sig", "utf-16"):
        Path("saved").write_text(f"\n{text}\n", encoding, newline="\r\n")
        Path("saved.pub").write_text(Path("k.pub").read_text(), encoding, newline="\r\n")
        assert status("saved", key="saved.pub") == 0
    Path("empty").touch()
    assert [status("plain"), status("saved", "--stream", "other")] == [1, 1]
    assert status("saved", "--nonce", "00" * 32) == 1
    assert [status("gone"), status("empty"), status("."), status(*["saved"] * 3)] == [2] * 4
    assert [status("saved", key=name) for name in ("k.key", "plain", "empty", "gone")] == [2] * 4


def test_an_issued_document_does_not_pass_for_one_with_a_receipt():
    Path("key.pub").write_bytes(released("receipts/office.pub"))
    Path("bid").write_bytes(released("receipts/plain.issued"))
    Path("bid.receipt").write_bytes(released("receipts/plain.receipt"))
    types = [[], ["--type", "receipt"], ["--type", "document"]]
    assert [status("bid", *given, key="key.pub") for given in types] == [2, 1, 0]


def test_the_package_installs_and_no_module_passes_for_a_command():
    shutil.copytree(ROOT / "reference", "source")
    tool(f"{sys.executable} -m pip install -q --no-deps --target installed ./source")
    for name in ("office.pub", "document.bin", "plain.receipt"):
        Path(name).write_bytes(released(f"receipts/{name}"))
    Path("plain.receipt").rename("document.bin.receipt")

    def run(*command, path="installed"):
        environment = os.environ | {"PYTHONPATH": str(path)}
        return subprocess.run([sys.executable, *command], env=environment, capture_output=True)

    command = ["installed/bin/sigcast-reference", "--key", "office.pub"]
    assert json.loads(run(*command, "document.bin").stdout)["type"] == "receipt"
    assert run(*command, "document.bin.receipt").returncode == 0
    assert run(*command, "k.pub").returncode == 1
    assert run(*command, "--type", "document", "document.bin").returncode == 1
    assert run("-m", "reference.evidence", "k.pub", "garbage", path=ROOT).returncode == 2
    assert run("-m", "sigcast_reference.log").returncode == 2
    assert run("-m", "sigcast_reference", *command[1:], "document.bin").returncode == 0
