"""The bad network in front of one verifier."""

import random
import socket
import struct
import time
from collections import Counter, deque

from .clock import NEAR, Clock
from .ledger import Ledger
from .service import HOST, Service
from .wire import Datagram, key_hint

# Nothing is sent at an age between these, where a stall would decide if it is within --max-age.
FRESH, STALE = 4, 14 + 2 * NEAR
MOST_DELAY = 0.3
REPLAYED_AT_RESTART = 150
# Gilbert's model: this share of datagrams is lost, in bursts of this mean length.
BURST_LOSS, BURST_LENGTH = 0.1, 20
# Seconds: the range of an outage's length, and the mean time between two.
OUTAGE, OUTAGE_EVERY = (0.02, 0.2), 2
SO_TIMESTAMPNS = 35


def bound_socket() -> socket.socket:
    bound = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    bound.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    bound.bind((HOST, 0))
    return bound


def drain(source: socket.socket) -> list[tuple[bytes, float]]:
    """Each datagram, with the monotonic time at which it was sent."""
    received: list[tuple[bytes, float]] = []
    try:
        while True:
            data, [(_, _, stamp)], _, _ = source.recvmsg(65536, 64, socket.MSG_DONTWAIT)
            seconds, nanos = struct.unpack("ll", stamp)
            received.append((data, seconds + nanos / 1e9 - time.time() + time.monotonic()))
    except BlockingIOError:
        return received


def altered(data: bytes, rng: random.Random) -> bytes:
    roll = rng.random()
    if roll < 0.1:
        return data[: rng.randrange(len(data))]
    if roll < 0.2:
        return data + rng.randbytes(rng.randint(1, 8))
    # Headers are short, and have the most to get wrong.
    at = rng.randrange(min(len(data), 40) if roll < 0.5 else len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


class Bursts:
    """Loss that takes many datagrams in a row. It begins at once, so that any run has some."""

    def __init__(self, rng: random.Random) -> None:
        self.rng, self.is_in_burst = rng, True
        self.plan_outage(time.monotonic())

    def plan_outage(self, start: float) -> None:
        self.outage = start, start + self.rng.uniform(*OUTAGE)

    def loss_of(self, datagram: Datagram) -> str | None:
        while self.outage[1] < datagram.sent_at:
            self.plan_outage(self.outage[1] + self.rng.expovariate(1 / OUTAGE_EVERY))
        is_lost = self.is_in_burst
        change = (1 if is_lost else BURST_LOSS / (1 - BURST_LOSS)) / BURST_LENGTH
        self.is_in_burst ^= self.rng.random() < change
        if is_lost:
            return "link: dropped in a burst"
        return "link: dropped in an outage" if datagram.sent_at >= self.outage[0] else None


class Link:
    """All leaves from one socket, so that the verifier cannot tell junk by its sender."""

    def __init__(
        self,
        verifier: Service,
        clock: Clock,
        ledger: Ledger,
        rng: random.Random,
        counts: Counter[str],
    ) -> None:
        self.verifier, self.ledger, self.rng, self.counts = verifier, ledger, rng, counts
        self.clock, self.socket, self.bursts = clock, bound_socket(), Bursts(rng)
        self.delayed: list[tuple[float, Datagram]] = []
        self.history: deque[Datagram] = deque(maxlen=10_000)

    def send(self, data: bytes, channel: int, what: str) -> None:
        self.socket.sendto(data, self.verifier.addresses[channel])
        self.ledger.handed += 1
        self.counts[what] += 1

    def hand(self, datagram: Datagram, what: str) -> None:
        now = time.monotonic()
        if now - datagram.sent_at < FRESH:
            self.ledger.hand(datagram, now, self.clock.is_far_off())
            self.send(datagram.data, datagram.channel, what)
        elif now - datagram.sent_at > STALE:
            self.send(datagram.data, datagram.channel, "link: replayed when stale")

    def alter(self, datagram: Datagram) -> None:
        self.send(altered(datagram.data, self.rng), datagram.channel, "link: altered")

    def carry(self, datagram: Datagram) -> None:
        self.history.append(datagram)
        if datagram.needed > 1 and datagram.index == 0:
            # Enough of these to fill the verifier's room for unfinished proofs.
            for _ in range(4):
                self.alter(datagram)
        roll = self.rng.random()
        # Pieces are lost more often, to fill the room for unfinished payloads early.
        is_piece = datagram.payload is not None and datagram.payload.pieces > 1
        if loss := self.bursts.loss_of(datagram):
            self.counts[loss] += 1
        elif roll < 0.03 or (is_piece and self.rng.random() < 0.1):
            self.counts["link: dropped"] += 1
        elif roll < 0.05:
            self.alter(datagram)
        elif roll < 0.10:
            self.delayed.append((time.monotonic() + self.rng.uniform(0, MOST_DELAY), datagram))
        else:
            if roll < 0.12:
                self.alter(datagram)
            self.hand(datagram, "link: passed")
            if roll > 0.97:
                self.hand(datagram, "link: duplicated")

    def forge(self, data: bytes, channel: int) -> None:
        """Sends what another key signed, half of it under a trusted key's hint."""
        model = self.history[-1].data if self.history else data
        hint, trusted = key_hint(data), model[key_hint(model)]
        if hint.stop and trusted and self.rng.random() < 0.5:
            data = data[: hint.start] + trusted + data[hint.stop :]
        self.send(data, channel, "link: under another key")

    def tick(self) -> None:
        now, rng = time.monotonic(), self.rng
        due = [datagram for at, datagram in self.delayed if at <= now]
        self.delayed = [each for each in self.delayed if each[0] > now]
        for datagram in due:
            self.hand(datagram, "link: reordered")
        if self.history:
            for reach in (300, len(self.history)):
                back = rng.randint(1, min(reach, len(self.history)))
                self.hand(self.history[-back], "link: replayed")
            start = self.history[-1].data[: rng.choice([0, 1, 4, 34])]
            junk = start + rng.randbytes(rng.choice([0, 3, 100, 1400]))
            self.send(junk, rng.randrange(len(self.verifier.addresses)), "link: junk")

    def replay_recent(self) -> None:
        for datagram in list(self.history)[-REPLAYED_AT_RESTART:]:
            self.hand(datagram, "link: replayed across a restart")
