"""The reference verifier of receipts agrees with the published vectors."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from pathlib import Path

import pytest
from nacl.signing import SigningKey

from reference import receipt
from reference.flow import Refused, sha, uint
from reference.schemes import PublicKey

FILE = json.loads((Path(__file__).parents[1] / "docs/vectors/receipts.json").read_bytes())
KEY = PublicKey("ed25519", bytes.fromhex(FILE["public_key"]))
SHA256, NONCE = bytes.fromhex(FILE["sha256"]), bytes.fromhex(FILE["nonce"])
LINES = {vector["name"]: vector["receipt"].encode() for vector in FILE["vectors"]}
VALID = [vector["name"] for vector in FILE["vectors"] if vector["result"] == "valid"]


def verify(line: bytes, nonce: bytes | None = NONCE) -> receipt.Statement:
    return receipt.verify(line, KEY, FILE["kind"], SHA256, nonce)


def result(line: bytes, nonce: bytes | None = NONCE) -> str:
    try:
        verify(line, nonce)
    except Refused as refusal:
        return refusal.reason
    return "valid"


def damaged(original: bytes) -> Iterator[bytes]:
    for offset, byte in enumerate(original):
        before, after = original[:offset], original[offset + 1 :]
        yield before
        yield before + after
        yield from (before + bytes([byte ^ 1 << bit]) + after for bit in range(8))
    yield original + b"\0"


@pytest.mark.parametrize("vector", FILE["vectors"], ids=lambda vector: vector["name"])
def test_vector(vector: dict[str, str]) -> None:
    assert result(vector["receipt"].encode()) == vector["result"]


@pytest.mark.parametrize("name", VALID)
def test_altered_or_cut_receipt_is_refused(name: str) -> None:
    # No nonce is given, so that only the signature can protect that field.
    for bad in damaged(LINES[name]):
        assert result(bad, None) != "valid"
    for bad in damaged(b64decode(LINES[name].removeprefix(receipt.PREFIX))):
        assert result(receipt.PREFIX + b64encode(bad), None) != "valid"


def test_statement() -> None:
    time = 1_800_000_000_000_000
    assert verify(LINES["alone"]) == receipt.Statement(time, None, None, 1, 0)
    numbered = LINES["numbered, in a binary tree of 11"]
    assert verify(numbered) == receipt.Statement(time, 507, None, 11, 7)
    assert verify(LINES["delegated"]).replica


def test_third_party_skips_the_nonce() -> None:
    assert result(LINES["another nonce"], None) == "valid"


def test_white_space_is_ignored() -> None:
    line = LINES["alone"]
    assert result(b" \t" + line[:41] + b"\r\n " + line[41:] + b"\n") == "valid"
    assert result(line[:4] + b" " + line[4:]) == "unsigned"


@pytest.mark.parametrize("document", [b"", b"two\nlines\n"])
def test_issued_document(document: bytes) -> None:
    # No vector comes with its document, so this signs one.
    secret = SigningKey(bytes(32))
    key = PublicKey("ed25519", bytes(secret.verify_key))

    def issue(kind: int) -> bytes:
        own = uint(kind, 1) + bytes(42) + NONCE + sha(document)
        shared = key.id + bytes(16)
        context = sha(b"sigcast/1/receipt-context\0", shared)
        message = b"sigcast/1/receipts\0" + context + sha(b"\0", context, bytes(31), own)
        encoded = b"\x01" + own + shared + secret.sign(message).signature
        return receipt.PREFIX + b64encode(encoded) + b"\n" + document

    file = issue(receipt.DOCUMENT)
    assert receipt.verify_document(file, key, NONCE) == document
    with pytest.raises(Refused, match="other_nonce"):
        receipt.verify_document(file, key, bytes(32))
    with pytest.raises(Refused, match="other_kind"):
        receipt.verify_document(issue(receipt.RECEIPT), key, NONCE)
    for bad in damaged(file):
        with pytest.raises(Refused):
            receipt.verify_document(bad, key, None)
