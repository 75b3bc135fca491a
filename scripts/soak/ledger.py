"""What one verifier owes, from what it was handed, and whether it has delivered just that."""

from collections.abc import Hashable, Iterator

from .outcome import Outcome
from .wire import Datagram, Payload, Stamp

HOLD = 5
# The verifier may see a proof this much later than it was handed over.
STALL = 2

DELIVERED = "payloads delivered, each once"
IN_FLIGHT = "excused: in flight at a SIGKILL"
CRASH_FLOOR = "excused: below the floor after a SIGKILL"
STOP_FLOOR = "excused: below the floor after a SIGTERM"
NO_PROOF = "excused: no manifest or announcement came"
NO_PIECE = "excused: a piece did not come"
OWED = "lost"


class Ledger:
    def __init__(self, name: str, outcome: Outcome, lease_micros: int) -> None:
        self.name, self.outcome, self.lease_micros = name, outcome, lease_micros
        # By key: the highest floor that the documentation allows, and its cause.
        self.floors: dict[str, tuple[Stamp, str]] = {}
        self.begin_run()

    def begin_run(self) -> None:
        self.handed = self.delivered = 0
        self.newest: dict[str, Stamp] = {}
        # When each piece was last handed over.
        self.pending: dict[Payload, dict[int, float]] = {}
        self.shards: dict[Hashable, tuple[float, set[int]]] = {}
        self.proved_at: dict[Hashable, float] = {}

    def hand(self, datagram: Datagram, now: float) -> None:
        """Only for what is authentic and fresh."""
        if payload := datagram.payload:
            if payload.fates.get(self.name) != DELIVERED:
                self.pending.setdefault(payload, {})[datagram.index] = now
        else:
            indices = self.shards.setdefault(datagram.proof, (now, set()))[1]
            indices.add(datagram.index)
            if len(indices) >= datagram.needed:
                self.proved_at.setdefault(datagram.proof, now)

    def deliver(self, content: bytes, payload: Payload | None) -> None:
        self.delivered += 1
        if not payload:
            self.outcome.fault("forged or long past", f"{self.name} delivered {content[:60]!r}")
        elif payload.fates.get(self.name) == DELIVERED:
            self.outcome.fault("delivered twice", f"{self.name}, {payload}")
        elif len(self.pending.pop(payload, ())) < payload.pieces or not payload.is_signed():
            self.outcome.fault("altered or stale", f"{self.name} delivered {payload}")
        else:
            self.decide(payload, DELIVERED)
            self.note_newest(payload)

    def decide(self, payload: Payload, fate: str) -> None:
        # A replay may bring again what was once excused.
        if earlier := payload.fates.get(self.name):
            self.outcome.counts[earlier] -= 1
        payload.fates[self.name] = fate
        self.outcome.counts[fate] += 1

    def note_newest(self, payload: Payload) -> None:
        self.newest[payload.key] = max([self.newest.get(payload.key, (0, 0)), *payload.stamps])

    def standing(self, payload: Payload) -> str:
        pieces = self.pending[payload]
        if len(pieces) < payload.pieces:
            return NO_PIECE
        in_time = min(pieces.values()) + HOLD - STALL
        if not payload.is_signed() or any(
            self.proved_at.get(proof, float("inf")) > in_time for proof in payload.proofs
        ):
            return NO_PROOF
        floor, cause = self.floors.get(payload.key, ((0, 0), ""))
        return cause if min(payload.stamps) <= floor else OWED

    def owed(self) -> Iterator[Payload]:
        return (payload for payload in self.pending if self.standing(payload) == OWED)

    def close(self, payload: Payload, is_in_flight: bool = False) -> None:
        standing = self.standing(payload)
        del self.pending[payload]
        if standing != OWED:
            self.decide(payload, standing)
        elif is_in_flight:
            self.decide(payload, IN_FLIGHT)
        else:
            self.outcome.fault("lost", f"{self.name}, {payload}, floors {self.floors}")

    def forget(self, before: float) -> None:
        for payload in [payload for payload in self.pending if payload.fed_at < before]:
            self.close(payload)
        # A proof is kept longer than the payloads that need it.
        for proof in [proof for proof, (at, _) in self.shards.items() if at < before - 2 * HOLD]:
            del self.shards[proof]
            self.proved_at.pop(proof, None)

    def end_run(self, is_crash: bool, overdue: set[Payload]) -> None:
        """`overdue` was owed before the last burst, so that no crash excuses it."""
        for payload in list(self.pending):
            if is_crash:
                self.note_newest(payload)
            self.close(payload, is_crash and payload not in overdue)
        lease, cause = (self.lease_micros, CRASH_FLOOR) if is_crash else (0, STOP_FLOOR)
        for key, (micros, number) in self.newest.items():
            floor = (micros + lease, number), cause
            self.floors[key] = max(floor, self.floors.get(key, floor))
        self.begin_run()
