"""Verify an evidence file, as docs/formats/detached.md specifies."""

from dataclasses import replace
from itertools import pairwise

from . import detached, flow, forward
from .flow import Reader, Refused, require
from .schemes import Key

MAGIC = b"sigcast evidence"
INLINE, DETACHED, HAS_ATTACHMENTS = 1, 2, 0x10


def verify(file: bytes, key: Key) -> bytes:
    """Return the payload that the file proves, or raise Refused."""
    return examine(file, key)[0]


def stream_of(file: bytes) -> str:
    """Return the stream of a file that has been verified."""
    reader = Reader(file[len(MAGIC) + 34 :])
    return reader.take(reader.number(2)).decode()


def examine(file: bytes, key: Key) -> tuple[bytes, bool]:
    """Return the payload and whether it is sealed, or raise Refused."""
    reader = Reader(file)
    take, number = reader.take, reader.number
    require(take(16) == MAGIC and number(1) == 1, "malformed")
    kind, key_id = number(1), take(32)
    try:
        stream = take(number(2)).decode()
    except UnicodeDecodeError:
        raise Refused("malformed") from None
    records = [take(number(4)) for _ in range(number(2))]
    proofs, seals = [], []
    if kind & HAS_ATTACHMENTS:
        kind -= HAS_ATTACHMENTS
        proofs = [(number(8), take(number(4))) for _ in range(number(2))]
        seals = [take(number(4)) for _ in range(number(2))]
        require(bool(proofs or seals) and isinstance(key, forward.ForwardKey), "malformed")
        require(all(one[0] < other[0] for one, other in pairwise(proofs)), "malformed")
    require(kind in (INLINE, DETACHED) and not reader.read(), "malformed")
    require(key_id == key.id, "unknown_key")
    prove = _inline if kind == INLINE else _detached
    if not isinstance(key, forward.ForwardKey):
        return prove(records, key, stream), False

    for start, proof in proofs:
        period = key.period_at(start)
        holds = period is not None and key.prove(period, proof) is not None
        require(holds and (start - key.start) % key.period == 0, "bad_signature")
    payload = prove(records, replace(key, proofs=dict(proofs)), stream)
    if kind == INLINE:
        blocks = [(flow.signed_at(each), flow.claim(each, key, stream)[0]) for each in records]
    else:
        manifest = detached.parse_manifest(records[0])
        blocks = [(manifest.block_id, detached.signed_message(manifest, key))]
    signed = [forward.verify_seal(seal, key) for seal in seals]
    require(all(any(map(seal.lists, blocks)) for seal in signed), "bad_signature")
    links = zip(seals, signed[1:], strict=False)
    require(all(seal.previous == flow.sha(before) for before, seal in links), "bad_signature")
    return payload, all(any(seal.lists(block) for seal in signed) for block in blocks)


def _inline(records: list[bytes], key: Key, stream: str) -> bytes:
    require(len(records) > 0, "malformed")
    contents = [flow.verify(record, key, stream) for record in records]
    first = contents[0]
    require(first.mark is None, "not_one_payload")
    if first.piece is None:
        require(len(contents) == 1, "not_one_payload")
        return first.data
    for index, content in enumerate(contents):
        expected = flow.Piece(first.piece.payload_id, index, len(contents))
        require(content.piece == expected and content.sequence == first.sequence, "not_one_payload")
    payload = b"".join(content.data for content in contents)
    require(len(payload) <= flow.MAX_PAYLOAD, "malformed")
    return payload


def _detached(records: list[bytes], key: Key, stream: str) -> bytes:
    require(len(records) == 2, "malformed")
    manifest, payload = detached.verify_manifest(records[0], key), records[1]
    require(not manifest.holds_marks, "malformed")
    digest = detached.digest(payload, stream)
    require(any(listing.digest == digest for listing in manifest.listings), "unlisted")
    return payload
