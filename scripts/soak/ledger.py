"""What one verifier owes, from what it was handed, and whether it has delivered just that."""

import time
from collections import Counter
from collections.abc import Hashable, Iterator

from .outcome import Outcome
from .wire import Datagram, Payload, Stamp

HOLD = 5
# The verifier may see a proof this much later than it was handed over.
STALL = 2
# A verifier keeps shards for their repairs for longer than this.
MENDED_WITHIN = 1.5

DELIVERED = "payloads delivered, each once"
IN_FLIGHT = "excused: in flight at a SIGKILL"
CRASH_FLOOR = "excused: below the floor after a SIGKILL"
STOP_FLOOR = "excused: below the floor after a SIGTERM"
NO_PROOF = "excused: no manifest or announcement came"
NO_PIECE = "excused: a piece did not come"
MISDATED = "excused: dated by a clock far off"
MISJUDGED = "excused: came while the clock was far off"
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
        # The pieces that were handed over while the verifier's clock was far off.
        self.misjudged: dict[Payload, set[int]] = {}
        self.excuses: Counter[str] = Counter()
        self.shards: dict[Hashable, tuple[float, set[int]]] = {}
        self.proved_at: dict[Hashable, float] = {}

    def hand(self, datagram: Datagram, now: float, is_far_off: bool = False) -> None:
        """Only for what is authentic and was sent lately. The verifier's clock may be far off."""
        if payload := datagram.payload:
            if payload.fates.get(self.name) == DELIVERED:
                return
            pieces = self.pending.setdefault(payload, {})
            # A bare payload has no date. It is judged when it meets its manifest.
            is_listed = any(proof in self.proved_at for proof in payload.proofs)
            if is_far_off and (is_listed or not payload.is_bare):
                self.misjudged.setdefault(payload, set()).add(datagram.index)
            else:
                pieces[datagram.index] = now
        elif datagram.proof and not (is_far_off or datagram.is_misdated):
            indices = self.shards.setdefault(datagram.proof, (now, set()))[1]
            indices.add(datagram.index)
            if datagram.repairs:
                self.mend(datagram, now)
            elif len(indices) >= datagram.needed:
                self.proved_at.setdefault(datagram.proof, now)

    def mend(self, repair: Datagram, now: float) -> None:
        """As many repairs as shards are missing restore all the manifests that they cover."""

        def at_hand(proof: Hashable) -> int:
            since, indices = self.shards.get(proof, (now, set()))
            return len(indices) if now - since < MENDED_WITHIN else 0

        missing = sum(count - at_hand(manifest) for manifest, count in repair.repairs)
        if at_hand(repair.proof) >= missing:
            for manifest, _ in repair.repairs:
                if manifest not in self.proved_at:
                    self.proved_at[manifest] = now
                    self.shards.setdefault(manifest, (now, set()))
                    self.outcome.counts["manifests that came only by repairs"] += 1

    def deliver(self, content: bytes, payload: Payload | None) -> None:
        self.delivered += 1
        if not payload:
            self.outcome.fault("forged or long past", f"{self.name} delivered {content[:60]!r}")
            return
        if payload.fates.get(self.name) == DELIVERED:
            self.outcome.fault("delivered twice", f"{self.name}, {payload}")
        elif not self.may_deliver(payload):
            self.outcome.fault("altered or stale", f"{self.name} delivered {payload}")
        else:
            self.decide(payload, DELIVERED)
            self.note_newest(payload)
        self.pending.pop(payload, None)
        self.misjudged.pop(payload, None)

    def may_deliver(self, payload: Payload) -> bool:
        has_come = len(self.pending.get(payload, ())) == payload.pieces
        return has_come and payload.is_signed() and not payload.is_misdated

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
        if len(pieces.keys() | self.misjudged.get(payload, ())) < payload.pieces:
            return NO_PIECE
        if payload.is_misdated:
            return MISDATED
        # A bare payload that is refused uses up its listing, so no later copy is owed.
        if len(pieces) < payload.pieces or (payload.is_bare and payload in self.misjudged):
            return MISJUDGED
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
        pieces = self.pending.pop(payload)
        self.misjudged.pop(payload, None)
        if standing != OWED:
            self.excuses[standing] += 1
            self.decide(payload, standing)
        elif is_in_flight:
            self.decide(payload, IN_FLIGHT)
        else:
            now = time.monotonic()
            came = [f"{now - at:.2f}" for at in pieces.values()]
            proved = [f"{now - self.proved_at[proof]:.2f}" for proof in payload.proofs]
            ages = f"came {came} and proved {proved} seconds ago"
            self.outcome.fault("lost", f"{self.name}, {payload}, {ages}, floors {self.floors}")

    def forget(self, before: float) -> None:
        for payload in [payload for payload in self.pending if payload.fed_at < before]:
            self.close(payload)
        # A proof is kept longer than the payloads that need it.
        for proof in [proof for proof, (at, _) in self.shards.items() if at < before - 2 * HOLD]:
            del self.shards[proof]
            self.proved_at.pop(proof, None)

    def end_run(self, is_crash: bool, overdue: set[Payload]) -> Counter[str]:
        """Returns the run's excuses. `overdue` was owed before the last burst, and has none."""
        for payload in list(self.pending):
            if is_crash and self.may_deliver(payload):
                self.note_newest(payload)
            self.close(payload, is_crash and payload not in overdue)
        lease, cause = (self.lease_micros, CRASH_FLOOR) if is_crash else (0, STOP_FLOOR)
        for key, (micros, number) in self.newest.items():
            floor = (micros + lease, number), cause
            self.floors[key] = max(floor, self.floors.get(key, floor))
        excuses = self.excuses
        self.begin_run()
        return excuses
