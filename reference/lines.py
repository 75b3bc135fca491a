"""Verify signed lines, and that they are whole, as docs/formats/packets.md specifies."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from . import armour, detached, flow, forward
from .flow import Content, Refused, require
from .schemes import Key

NOTICES = (b"\xe1SCA", b"\xe1SCS")


@dataclass
class _Block:
    count: int
    is_last: bool
    indices: set[int] = field(default_factory=set)


@dataclass
class _Run:
    numbers: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    blocks: dict[bytes, _Block] = field(default_factory=dict)
    block_numbers: list[int | None] = field(default_factory=list)
    latest: int | None = None

    def number(self, sequence: int) -> int:
        """Read a sequence as the number that is nearest to the one before it."""
        before = sequence if self.latest is None else self.latest
        self.latest = before + (sequence - before + 2**31) % 2**32 - 2**31
        return self.latest

    def require_whole(self) -> None:
        start = min(self.starts, default=0)
        start = 0 if self.numbers and self.numbers[0] < start else start
        end = max(self.ends, default=-1)
        if end <= max(self.numbers, default=-1):
            require(self._has_every_block(), "unfinished")
            end = start + len(self.numbers)
        is_dense = all(number == at for at, number in enumerate(self.numbers, start))
        require(is_dense and end == start + len(self.numbers), "missing")

    def _has_every_block(self) -> bool:
        blocks, first = list(self.blocks.values()), self.block_numbers[0]
        if first is None or first > 0 and not self.starts:
            return False
        is_unbroken = all(it == at % 2**16 for at, it in enumerate(self.block_numbers, first))
        return is_unbroken and blocks[-1].is_last and all(len(b.indices) == b.count for b in blocks)


def starts_with_packet(text: bytes) -> bool:
    try:
        start = armour.decode(text[:64])
    except ValueError:
        return False
    return len(start) == 48 and (start[0] >> 4 in flow.VERSIONS or start.startswith(NOTICES))


def verify(text: bytes, key: Key, stream: str, partial: bool = False) -> list[bytes]:
    """Return the payloads, or raise Refused. With `partial`, only their order must be kept."""
    datagrams = [_decode(line.strip()) for line in text.splitlines() if line.strip()]
    key = _with_notices([each for each in datagrams if each.startswith(NOTICES)], key)
    packets = [each for each in dict.fromkeys(datagrams) if not each.startswith(NOTICES)]
    require(bool(packets), "unsigned")
    runs: dict[tuple[int, int], _Run] = defaultdict(_Run)
    pieces: dict[tuple[bytes, int, int], dict[int, bytes]] = defaultdict(dict)
    payloads: list[bytes] = []
    current, first_version_runs = None, 0
    for name, content in _authentic(packets, key, stream):
        piece, data = content.piece, content.data
        is_first = content.sequence == 0 and (piece is None or piece.index == 0)
        first_version_runs += not content.position and is_first
        run = runs[(2, content.position.run) if content.position else (1, first_version_runs)]
        if name not in run.blocks:
            run.blocks[name] = _Block(content.count, content.is_last)
            run.block_numbers.append(content.position.block if content.position else None)
        run.blocks[name].indices.add(content.index)
        number = run.number(content.sequence)
        if content.mark:
            (run.starts if content.mark == "start" else run.ends).append(number)
            continue
        if content.is_last and content.index == content.count - 1:
            run.ends.append(number + 1)
        if piece:
            whole = (piece.payload_id, piece.count, content.sequence)
            pieces[whole][piece.index] = data
            if len(pieces[whole]) < piece.count:
                continue
            data = b"".join(part for _, part in sorted(pieces.pop(whole).items()))
        require(not run.numbers or run is current and number > run.numbers[-1], "out_of_order")
        run.numbers.append(number)
        payloads.append(data)
        current = run
    if not partial:
        require(not pieces, "missing")
        for run in runs.values():
            run.require_whole()
    return payloads


def _decode(line: bytes) -> bytes:
    try:
        return armour.decode(line)
    except ValueError:
        raise Refused("unsigned") from None


def _authentic(packets: list[bytes], key: Key, stream: str) -> Iterator[tuple[bytes, Content]]:
    """Yield each packet's signed message, which names its block, and its content."""
    verifies_at = cache(key.verifies_at)
    for packet in packets:
        message, signature, content = flow.claim(packet, key, stream)
        require(verifies_at(flow.signed_at(packet), message, signature), "bad_signature")
        yield message, content


def _with_notices(datagrams: list[bytes], key: Key) -> Key:
    """Check the announcements and seals, and return the key with the periods that they announce."""
    if not isinstance(key, forward.ForwardKey):
        require(not datagrams, "unknown_key")
        return key
    notices: dict[tuple[bytes, bytes], dict[int, detached.Shard]] = defaultdict(dict)
    for datagram in datagrams:
        shard = detached.parse_shard(datagram, datagram[3:4])
        notices[datagram[3:4], shard.root][shard.index] = shard
    proofs = {}
    for (letter, _), shards in notices.items():
        first = next(iter(shards.values()))
        if len(shards) < first.data:  # Only a packet that needs it is refused for its loss.
            continue
        content, start = detached.decode(shards.values()), first.block_id
        if letter == b"S":
            forward.verify_seal(content, key)
            continue
        period = key.period_at(start)
        require(period is not None and key.prove(period, content) is not None, "bad_signature")
        proofs[start] = content
    return replace(key, proofs=proofs)
