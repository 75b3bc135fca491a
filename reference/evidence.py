"""Verify an evidence file, as docs/detached-format.md specifies."""

from . import detached, flow
from .flow import Reader, Refused, require
from .schemes import PublicKey

INLINE, DETACHED = 1, 2


def verify(file: bytes, key: PublicKey) -> bytes:
    """Return the payload that the file proves, or raise Refused."""
    reader = Reader(file)
    take, number = reader.take, reader.number
    require(take(16) == b"sigcast evidence" and number(1) == 1, "malformed")
    kind, key_id = number(1), take(32)
    try:
        stream = take(number(2)).decode()
    except UnicodeDecodeError:
        raise Refused("malformed") from None
    records = [take(number(4)) for _ in range(number(2))]
    require(kind in (INLINE, DETACHED) and not reader.read(), "malformed")
    require(key_id == key.id, "unknown_key")
    return (_inline if kind == INLINE else _detached)(records, key, stream)


def _inline(records: list[bytes], key: PublicKey, stream: str) -> bytes:
    require(len(records) > 0, "malformed")
    contents = [flow.verify(record, key, stream) for record in records]
    first = contents[0]
    if first.piece is None:
        require(len(contents) == 1, "not_one_payload")
        return first.data
    for index, content in enumerate(contents):
        expected = flow.Piece(first.piece.payload_id, index, len(contents))
        require(content.piece == expected and content.sequence == first.sequence, "not_one_payload")
    payload = b"".join(content.data for content in contents)
    require(len(payload) <= flow.MAX_PAYLOAD, "malformed")
    return payload


def _detached(records: list[bytes], key: PublicKey, stream: str) -> bytes:
    require(len(records) == 2, "malformed")
    manifest, payload = detached.verify_manifest(records[0], key), records[1]
    digest = detached.digest(payload, stream)
    require(any(listing.digest == digest for listing in manifest.listings), "unlisted")
    return payload
