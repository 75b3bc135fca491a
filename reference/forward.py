"""Forward-secure keys, signatures and seals, as docs/formats/forward.md specifies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .flow import Reader, require, sha, uint
from .schemes import PublicKey, key_id, read_spki

DEEPEST_TREE = 20

# A block's id, and the message that was signed for it.
Block = tuple[int, bytes]


@dataclass(frozen=True)
class ForwardKey:
    encoded: bytes
    start: int
    period: int
    safe_time: int
    periods: int
    tree: bytes
    root: bytes
    first: PublicKey
    sealer: "ForwardKey | None" = None
    # Announced proofs, by the start of their period.
    proofs: Mapping[int, bytes] = field(default_factory=dict)

    @classmethod
    def from_pem(cls, text: str) -> "ForwardKey":
        scheme, encoded = read_spki(text)
        require(scheme == "forward", "malformed")
        return cls.parse(encoded)

    @classmethod
    def parse(cls, encoded: bytes) -> "ForwardKey":
        reader = Reader(encoded)
        key = cls._read_tier(reader)
        if key.encoded == encoded:
            return key
        sealer = cls._read_tier(reader)
        certified = b"sigcast/1/forward-certificate\0" + key.encoded
        require(sealer.encoded[:33] == key.encoded[:33], "malformed")
        require(sealer.verifies_at(key.start, certified, reader.read()), "bad_signature")
        return replace(key, encoded=encoded, sealer=sealer)

    @classmethod
    def _read_tier(cls, reader: Reader) -> "ForwardKey":
        take, number, begin = reader.take, reader.number, reader.tell()
        require(number(1) == 1, "malformed")
        start, period, safe_time, periods = (number(8) for _ in range(4))
        require(10**4 <= period <= 366 * 86_400 * 10**6, "malformed")
        require(safe_time > period and 2 <= periods <= 2**32, "malformed")
        tree, root = take(32), take(32)
        first = PublicKey(take(number(1)).decode(), take(number(2)))
        encoded = reader.getvalue()[begin : reader.tell()]
        return cls(encoded, start, period, safe_time, periods, tree, root, first)

    @property
    def id(self) -> bytes:
        return key_id("forward", self.encoded)

    @property
    def signature_size(self) -> int:
        """With its period's proof."""
        depth, own = (self.periods - 1).bit_length(), self.first.signature_size
        proof = len(self.first.encoded) + 32 * depth
        return own + proof + (len(self.first.encoded) + own if depth > DEEPEST_TREE else 0)

    def period_at(self, time: int) -> int | None:
        period = (time - self.start) // self.period
        return period if 0 <= period < self.periods else None

    def prove(self, period: int, proof: bytes) -> PublicKey | None:
        """Return the key that the proof shows to be this period's."""
        reader, depth = Reader(proof), (self.periods - 1).bit_length()

        def climb(tree: bytes, position: int, levels: int) -> tuple[bytes, bytes]:
            key = reader.read(len(self.first.encoded))
            node = sha(b"sigcast/1/forward-leaf\0", tree, uint(position, 4), key)
            for level in range(1, levels + 1):
                position, side = divmod(position, 2)
                pair = reader.read(32) + node if side else node + reader.read(32)
                place = uint(level, 1) + uint(position, 4)
                node = sha(b"sigcast/1/forward-node\0", tree, place, pair)
            return key, node

        if depth <= DEEPEST_TREE:
            key, root = climb(self.tree, period, depth)
            holds = root == self.root and not reader.read()
        else:
            lower = depth - depth // 2
            epoch, position = divmod(period, 2**lower)
            tree = sha(b"sigcast/1/forward-epoch-tree\0", self.tree, uint(epoch, 4))
            key, epoch_root = climb(tree, position, lower)
            endorser, root = climb(self.tree, epoch, depth // 2)
            endorsed = b"sigcast/1/forward-epoch\0" + tree + epoch_root
            holds = root == self.root and PublicKey(self.first.scheme, endorser).verifies(
                endorsed, reader.read()
            )
        return PublicKey(self.first.scheme, key) if holds else None

    def verifies_at(self, time: int, message: bytes, signature: bytes) -> bool:
        period, size = self.period_at(time), self.first.signature_size
        if period is None:
            return False
        own, proof = signature[:size], signature[size:]
        dated = b"sigcast/1/forward\0" + self.id + uint(period, 4) + uint(not proof, 1) + message
        proof = proof or self.proofs.get(self.start + period * self.period, b"")
        require(bool(proof), "unverifiable")
        key = self.prove(period, proof)
        return key is not None and key.verifies(dated, own)


@dataclass(frozen=True)
class Seal:
    run: bytes
    number: int
    previous: bytes
    entries: tuple[bytes, ...]

    def lists(self, block: Block) -> bool:
        block_id, message = block
        return uint(block_id, 8) + sha(b"sigcast/1/sealed-block\0", message) in self.entries


def verify_seal(encoded: bytes, key: ForwardKey) -> Seal:
    """Return the seal if the key's sealer has signed it, or raise Refused."""
    reader = Reader(encoded)
    take, number = reader.take, reader.number
    require(number(1) == 1, "malformed")
    run, place, previous, container, count = take(16), number(4), take(32), number(4), number(2)
    require(1 <= count <= 1024, "malformed")
    header, entries = encoded[: reader.tell()], tuple(take(40) for _ in range(count))
    times = [int.from_bytes(entry[:8], "big") for entry in entries]
    require(all(key.period_at(time) == container for time in times), "bad_signature")

    prefix = sha(b"sigcast/1/seal-context\0", header) + bytes(31)
    nodes, level = [sha(b"\x00", prefix, entry) for entry in entries], 0
    while len(nodes) > 1:
        families, level = [nodes[at : at + 2] for at in range(0, len(nodes), 2)], level + 1
        nodes = [
            sha(b"\x01", prefix, *family, uint(level, 1), uint(at, 2)) if family[1:] else family[0]
            for at, family in enumerate(families)
        ]
    message = b"sigcast/1/seal\0" + key.id + header + nodes[0]
    holds = key.sealer is not None and key.sealer.verifies_at(times[0], message, reader.read())
    require(holds, "bad_signature")
    return Seal(run, place, previous, entries)
