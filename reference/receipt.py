"""Verify a receipt or an issued document, as docs/formats/receipts.md specifies."""

from dataclasses import dataclass
from unicodedata import category

from . import armour
from .flow import Reader, Refused, climb, read_path, require, sha
from .schemes import LOADERS, PublicKey

RECEIPT = 1
DOCUMENT = 2
PREFIX = b"sigcast-receipt:"
NODE_WIDTH = 32


@dataclass(frozen=True)
class Statement:
    time: int
    number: int | None
    replica: str | None
    count: int
    index: int
    replica_key: bytes | None = None


@dataclass(frozen=True)
class _Delegation:
    not_before: int
    not_after: int
    name: str
    scheme: str
    public_key: bytes
    body: bytes
    signature: bytes


def verify(line: bytes, key: PublicKey, kind: int, sha256: bytes, nonce: bytes | None) -> Statement:
    """Return what the receipt states, or raise Refused naming the first step that fails.

    A third party, who sent no nonce, passes None.
    """
    encoded = _decode(line)
    reader = Reader(encoded)
    take, number = reader.take, reader.number
    require(number(1) == 1, "malformed")
    its_kind, index, its_number = number(1), number(2), number(8)
    _blinder, its_nonce, its_sha256 = take(32), take(32), take(32)
    own = encoded[1 : reader.tell()]
    key_id, time, degree, count = take(32), number(8), number(2), number(2) + 1
    require(its_kind in (RECEIPT, DOCUMENT) and degree != 1 and index < count, "malformed")
    size = number(4)
    delegation = _parse_delegation(take(size)) if size else None
    shared = encoded[1 + len(own) : reader.tell()]
    path = read_path(reader, index, count, degree, NODE_WIDTH)
    signature = reader.read()

    require(key_id == key.id, "unknown_key")
    signer = _replica_key(delegation, key) if delegation else key
    context = sha(b"sigcast/1/receipt-context\0", shared)
    root = climb(sha(b"\x00", context, bytes(31), own), path, context, NODE_WIDTH)
    require(signer.verifies(b"sigcast/1/receipts\0" + context + root, signature), "bad_signature")
    if delegation:
        require(delegation.not_before <= time <= delegation.not_after, "outside_validity")
    require(its_kind == kind, "other_kind")
    require(its_sha256 == sha256, "other_document")
    require(nonce is None or its_nonce == nonce, "other_nonce")
    replica, replica_key = (delegation.name, signer.id) if delegation else (None, None)
    return Statement(time, its_number or None, replica, count, index, replica_key)


def verify_document(file: bytes, key: PublicKey, nonce: bytes | None) -> bytes:
    """Return the document that was issued, or raise Refused."""
    line, line_feed, document = file.partition(b"\n")
    require(line.lstrip().startswith(PREFIX), "unsigned")
    require(bool(line_feed), "malformed")
    verify(line, key, DOCUMENT, sha(document), nonce)
    return document


def claimed_kind(file: bytes) -> int:
    """Return the kind that a file's first bytes claim, or 0."""
    digits = b"".join(file.lstrip().removeprefix(PREFIX)[:64].split())[:4]
    try:
        return armour.decode(digits)[1]
    except (ValueError, IndexError):
        return 0


def names(line: bytes, key_id: bytes) -> bool:
    """Whether a receipt claims to be from this key."""
    try:
        return _decode(line)[108:140] == key_id
    except Refused:
        return False


def _decode(line: bytes) -> bytes:
    line = line.lstrip()
    require(line.startswith(PREFIX), "unsigned")
    digits = b"".join(line.removeprefix(PREFIX).split())
    try:
        return armour.decode(digits)
    except ValueError:
        raise Refused("malformed") from None


def _parse_delegation(encoded: bytes) -> _Delegation:
    reader = Reader(encoded)
    take, number = reader.take, reader.number
    require(number(1) == 1, "malformed")
    not_before, not_after = number(8), number(8)
    try:
        name, scheme = take(number(1)).decode(), take(number(1)).decode()
    except UnicodeDecodeError:
        raise Refused("malformed") from None
    require(bool(name) and "Cc" not in map(category, name) and scheme in LOADERS, "malformed")
    public_key = take(number(2))
    body = encoded[: reader.tell()]
    return _Delegation(not_before, not_after, name, scheme, public_key, body, reader.read())


def _replica_key(delegation: _Delegation, key: PublicKey) -> PublicKey:
    body_hash = sha(b"sigcast/1/delegation-body\0", delegation.body)
    message = b"sigcast/1/delegation\0" + key.id + body_hash
    require(key.verifies(message, delegation.signature), "bad_signature")
    try:
        return PublicKey(delegation.scheme, delegation.public_key)
    except ValueError:
        raise Refused("malformed") from None
