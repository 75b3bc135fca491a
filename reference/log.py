"""Verify a log's signatures, and the evidence of a line, as docs/formats/logs.md specifies.

This says whether a log is intact. It does not locate the edits, and it refuses replicas.
"""

from dataclasses import dataclass
from io import BytesIO

from . import armour
from .flow import Reader, Refused, climb, read_path, require, sha, uint
from .forward import ForwardKey
from .schemes import Key

MAGIC = b"sigcast\0log\x01"
EVIDENCE_MAGIC = b"sigcast log line"
DEGREE, MAX_LINES, MAX_PART = 16, 4096, 128 << 10


class _Short(Exception):
    """The bytes end inside a block."""


@dataclass(frozen=True)
class Head:
    key_id: bytes
    log: bytes
    number: int
    previous: bytes
    time: int
    due: int
    file: int
    first_line: int
    count: int
    is_late: bool
    name: str
    is_delegated: bool
    context: bytes
    root: bytes
    link: bytes
    signature: bytes


def verify(signatures: bytes, files: list[bytes], key: Key, head: str | None = None) -> int:
    """Return how many lines are verified, or raise Refused.

    `files` are all of the log's files that have signed lines, the oldest first.
    """
    signed, links, _ = _read_chain(signatures, key)
    if head is not None:
        digits = head.strip().removeprefix("sigcast-log-head:").encode()
        kept = _read_head(Reader(armour.decode(digits)))
        require(kept.link in links, "cut")

    require(len(files) >= len(signed), "missing_file")
    require(len(files) == len(signed), "edited")
    for at, (digests, text) in enumerate(zip(signed.values(), files, strict=True), 1):
        found = [line_digest(line) for line in BytesIO(text)]
        require((found[: len(digests)] if at == len(files) else found) == digests, "edited")
    return sum(map(len, signed.values()))


def verify_unordered(signatures: bytes, files: list[bytes], key: Key) -> tuple[int, int, Head]:
    """Return how many lines are verified, how many are not yet signed, and the last head.

    `files` may come in any order. Each that has lines must have signed ones.
    """
    signed, _, last = _read_chain(signatures, key)
    left = sorted(([line_digest(line) for line in BytesIO(text)] for text in files), key=len)
    unsigned = 0
    for number, digests in signed.items():
        size = len(digests) if number == max(signed) else None
        found = next((lines for lines in left if lines[:size] == digests), None)
        if found is None:
            raise Refused("edited" if len(files) >= len(signed) else "missing_file")
        left.remove(found)
        unsigned += len(found) - len(digests)
    require(not any(left), "unsigned_file")
    return sum(map(len, signed.values())), unsigned, last


def verify_evidence(file: bytes, key: Key) -> tuple[Head, int, bytes]:
    """Return the head, the line's number and the line, or raise Refused."""
    reader = Reader(file)
    require(reader.take(17) == EVIDENCE_MAGIC + b"\x01", "malformed")
    try:
        head = _read_head(reader)
    except _Short:
        raise Refused("malformed") from None
    index, blinder = reader.number(2), reader.take(16)
    require(index < head.count, "malformed")
    path = read_path(reader, index, head.count, DEGREE, 32)
    text = reader.take(reader.number(4))
    require(not reader.read(), "malformed")
    _check(head, key)
    leaf = _leaf(head, index, line_digest(text), blinder)
    require(climb(leaf, path, head.context, 32) == head.root, "bad_signature")
    return head, head.first_line + index, text


def line_digest(line: bytes) -> bytes:
    return sha(b"sigcast/1/log-line".ljust(64, b"\0"), line)


def _read_chain(signatures: bytes, key: Key) -> tuple[dict[int, list[bytes]], set[bytes], Head]:
    """Return each file's digests, all links and the last head, if the chain is intact."""
    reader, last = Reader(signatures), None
    signed: dict[int, list[bytes]] = {}
    links = set()
    while reader.tell() < len(signatures):
        try:
            block = _read_head(reader)
            seed = _take(reader, 32) if block.count else b""
            digests = [_take(reader, 32) for _ in range(block.count)]
        except _Short:
            break
        _check(block, key)
        require(_root(block, seed, digests) == block.root, "damaged")
        _check_order(last, block, key)
        if digests:
            signed.setdefault(block.file, []).extend(digests)
        last = block
        links.add(block.link)
    if last is None:
        raise Refused("no_signatures")
    return signed, links, last


def _take(reader: Reader, size: int) -> bytes:
    taken = reader.read(size)
    if len(taken) < size:
        raise _Short
    return taken


def _read_head(reader: Reader) -> Head:
    def number(size: int) -> int:
        return int.from_bytes(_take(reader, size), "big")

    def part() -> bytes:
        size = number(4)
        require(size <= MAX_PART, "damaged")
        return _take(reader, size)

    start = reader.tell()
    require(MAGIC.startswith(reader.read(len(MAGIC))), "damaged")
    key_id, log, place, previous = (
        _take(reader, 32),
        _take(reader, 16),
        number(8),
        _take(reader, 32),
    )
    time, due, file, first_line = (number(8) for _ in range(4))
    count, late, name = number(2), number(1), _take(reader, number(1))
    require(count <= MAX_LINES and late <= 1 and bool(name) and b"\0" not in name, "damaged")
    require(first_line > 0 and max(place, file, first_line) < 1 << 62, "damaged")
    try:
        text = name.decode()
    except UnicodeDecodeError:
        raise Refused("damaged") from None
    delegation = part()
    context = sha(b"sigcast/1/log-context\0", bytes(reader.getbuffer()[start : reader.tell()]))
    root, check = _take(reader, 32), _take(reader, 4)
    link = sha(b"sigcast/1/log-link\0", context, root)
    require(link.startswith(check), "damaged")
    position = (key_id, log, place, previous, time, due, file, first_line, count)
    return Head(*position, bool(late), text, bool(delegation), context, root, link, part())


def _check(head: Head, key: Key) -> None:
    require(head.key_id == key.id and not head.is_delegated, "unknown_key")
    require(key.verifies_at(head.time, b"sigcast/1/log\0" + head.link, head.signature), "damaged")


def _check_order(last: Head | None, head: Head, key: Key) -> None:
    if last is None:
        is_on_time = not isinstance(key, ForwardKey) or key.period_at(head.time) == 0
        require(head.number == 0 and is_on_time, "late_start")
        return
    require((head.log, head.name) == (last.log, last.name), "misplaced")
    require(head.number > last.number, "misplaced")
    require((head.file, head.first_line) >= (last.file, last.first_line + last.count), "misplaced")
    require((head.number, head.previous) == (last.number + 1, last.link), "removed")
    next_line = last.first_line + last.count if head.file == last.file else 1
    require(head.first_line == next_line, "edited")
    require(not isinstance(key, ForwardKey) or head.time <= last.due, "gap")


def _leaf(head: Head, index: int, digest: bytes, blinder: bytes) -> bytes:
    return sha(b"\x00", head.context, bytes(31), digest, blinder, uint(index, 2))


def _root(head: Head, seed: bytes, digests: list[bytes]) -> bytes:
    def blinder(index: int) -> bytes:
        pair = sha(b"sigcast/1/log-blinders".ljust(32, b"\0"), seed, uint(index // 2, 2))
        return pair[16 * (index % 2) :][:16]

    nodes, level = [_leaf(head, at, each, blinder(at)) for at, each in enumerate(digests)], 0
    while len(nodes) > 1:
        families = [nodes[at : at + DEGREE] for at in range(0, len(nodes), DEGREE)]
        level += 1
        nodes = [
            sha(b"\x01", head.context, bytes(31), *family, uint(level, 1), uint(at, 2))
            if family[1:]
            else family[0]
            for at, family in enumerate(families)
        ]
    return nodes[0] if nodes else bytes(32)
