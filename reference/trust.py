"""Read a signed trust list, as docs/formats/trust.md specifies."""

from dataclasses import dataclass

from . import armour
from .flow import Reader, Refused, require, sha
from .forward import ForwardKey
from .schemes import PublicKey

LABEL = "SIGCAST TRUST LIST"


@dataclass(frozen=True)
class Entry:
    key: PublicKey | ForwardKey
    not_before: int = 0
    not_after: int = 2**64 - 1
    patterns: tuple[str, ...] = ("*",)

    def allows(self, stream: str) -> bool:
        return any(
            stream.startswith(pattern[:-1]) if pattern.endswith("*") else stream == pattern
            for pattern in self.patterns
        )


@dataclass(frozen=True)
class Revocation:
    id: bytes
    from_period: int | None


@dataclass(frozen=True)
class TrustList:
    """The keys of commands are left out."""

    entries: tuple[Entry, ...]
    revoked: tuple[Revocation, ...] = ()
    serial: int | None = None
    ends: int | None = None

    @property
    def keys(self) -> list[PublicKey | ForwardKey]:
        return [entry.key for entry in self.entries]

    def revokes(self, key_id: bytes) -> bool:
        """For a replica's key, which has no periods."""
        return any(key_id.startswith(one.id) for one in self.revoked)

    def check(self, key_id: bytes, stream: str, time: int) -> None:
        """Raise Refused unless the key is trusted for what it has signed."""
        own = [entry for entry in self.entries if entry.key.id == key_id]
        require(bool(own), "unknown_key")
        key = own[0].key
        for one in self.revoked:
            if key_id.startswith(one.id):
                start = 0
                if isinstance(key, ForwardKey) and one.from_period is not None:
                    start = key.start + one.from_period * key.period
                require(time < start, "outside_validity")
        current = [entry for entry in own if entry.not_before <= time <= entry.not_after]
        require(bool(current), "outside_validity")
        require(any(entry.allows(stream) for entry in current), "forbidden")


def verify(text: str, root: PublicKey) -> TrustList:
    """Return the list if the root has signed it, or raise Refused."""
    require(f"-----BEGIN {LABEL}-----" in text, "unsigned")
    try:
        reader = Reader(armour.section(text, LABEL))
    except ValueError:
        raise Refused("malformed") from None
    require(reader.number(1) == 1, "malformed")
    root_id, serial, ends = reader.take(32), reader.number(8), reader.number(8)
    body = Reader(reader.take(reader.number(4)))
    digest = sha(b"sigcast/1/trust-list-body\0", reader.getvalue()[: reader.tell()])
    require(root_id == root.id, "unknown_key")
    require(root.verifies(b"sigcast/1/trust-list\0" + digest, reader.read()), "bad_signature")
    try:
        entries = [_entry(body) for _ in range(body.number(4))]
    except ValueError:
        raise Refused("malformed") from None
    revoked = tuple(_revocation(body) for _ in range(body.number(4)))
    require(not body.read(), "malformed")
    kept = tuple(entry for entry in entries if entry and entry.key.id != root.id)
    return TrustList(kept, revoked, serial, ends)


def _entry(reader: Reader) -> Entry | None:
    take, number = reader.take, reader.number
    kind, encoded = take(number(1)).decode(), take(number(4))
    not_before, not_after = number(8), number(8)
    patterns = tuple(take(number(4)).decode() for _ in range(number(4)))
    limits = take(number(4))
    if kind == "command":
        return None
    require(not limits, "malformed")
    key = ForwardKey.parse(encoded) if kind == "forward" else PublicKey(kind, encoded)
    return Entry(key, not_before, not_after, patterns)


def _revocation(reader: Reader) -> Revocation:
    start, has_period = reader.take(reader.number(1)), reader.number(1)
    require(8 <= len(start) <= 32 and has_period in (0, 1), "malformed")
    if not has_period:
        return Revocation(start, None)
    from_period, _declared_at = reader.number(8), reader.number(8)
    return Revocation(start, from_period)
