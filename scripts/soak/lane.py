"""One kind of traffic: two signers, a stranger with another key, and two verifiers.

The steady signer and verifier run throughout, and show whether memory is flat. The restless ones
are restarted, and continue their files. Each verifier hears all three senders, over a link of its
own. The signers share one host's clock, and the verifiers another's.
"""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from signal import SIGKILL, SIGTERM, Signals
from typing import Any

from .clock import STEPS, Clock
from .files import Archive, Tail
from .ledger import CRASH_FLOOR, DELIVERED, HOLD, STOP_FLOOR, Ledger
from .link import Link, bound_socket, drain
from .outcome import Outcome
from .service import HOST, Service
from .setting import Setting
from .wire import PERIOD_MICROS, Payload, Reader, command_text

ANY = f"udp://{HOST}:0"
SCHEMA = '[[field]]\nname = "id"\nrange = [0, 4294967295]\n'
# Each command has a target of its own, so the link's reordering supersedes none.
TRUST = '[[key]]\nfile = "trusted.pub"\ntarget_fields = ["id"]\n'
MANIFESTS = "lines:manifests.txt"
TICK = 0.1
# Payloads are judged and forgotten at this age, long after they have gone stale.
REMEMBERED = 20
CATCH_UP = 8
LAST_BURST = 8
# With the rejections, these make up what a report has received.
PARTS = ("delivered", "duplicate", "pieces", "skipped", "waiting", "before_restart")
# Seconds: the mean time between two steps of a clock, and the range of their lengths.
STEP_EVERY, STEP_LASTS = 10, (0.2, 1.0)


@dataclass(frozen=True)
class Kind:
    keygen: str
    # The steady signer's, and the restless one's.
    sign: tuple[str, str]
    verify: str
    # What the restless signer writes beside its sockets, and how each such file is verified.
    files: tuple[str, ...]
    audit: str
    # Where the restless verifier delivers to.
    delivered: str
    # Payloads a second from each: what fills a steady verifier's caches in ten minutes.
    rate: int = 125
    keys: tuple[str, str] = ("trusted", "trusted")
    lease_micros: int = 10_000
    channels: int = 1
    rides_out_steps: bool = False
    # Otherwise the verifiers keep it where they do by default.
    names_state: bool = False


KINDS = {
    "inline": Kind(
        "keygen",
        ("sign --block 1", "sign --delay 100ms"),
        "verify",
        ("lines:signed.txt", "signed.pcap"),
        "verify --whole --key trusted.pub",
        "lines:delivered.txt",
    ),
    # Such a key has one signer at a time.
    "forward": Kind(
        f"keygen --forward --period {PERIOD_MICROS}us --lifetime {{lifetime}}s",
        ("sign --block 1", "sign --block 1"),
        f"verify --hold {HOLD}s",
        ("signed.pcap",),
        "verify --whole --key second.pub",
        "delivered.pcap",
        # Enough for every period's key to earn its table. If only some did, memory would swing.
        rate=190,
        keys=("first", "second"),
        rides_out_steps=True,
        names_state=True,
    ),
    "detached": Kind(
        "keygen",
        ("sign --block 1", "sign --delay 400ms"),
        f"verify --hold {HOLD}s --detached {ANY}",
        ("lines:payloads.txt",),
        f"verify --whole --key trusted.pub --detached {MANIFESTS}",
        "delivered.pcap",
        channels=2,
        names_state=True,
    ),
    "commands": Kind(
        "command keygen --schema schema.toml --bits 2048",
        ("command sign --masks 64", "command sign --masks 64"),
        "command verify --trust trust.toml",
        ("lines:signed.txt",),
        "command verify --trust trust.toml",
        "lines:delivered.txt",
        rate=60,
        lease_micros=0,
    ),
}


def url(bound: socket.socket) -> str:
    return f"udp://{HOST}:{bound.getsockname()[1]}"


class Signer:
    def __init__(self, lane: "Lane", name: str, command: str, key: str) -> None:
        self.key, self.outputs = key, [bound_socket() for _ in range(lane.kind.channels)]
        self.archive = Archive(lane.setting, lane.outcome) if "restless" in name else None
        files = lane.kind.files if self.archive else ()
        for output in self.outputs[1:]:
            command += f" --detached {MANIFESTS}" * bool(files) + f" --detached {url(output)}"
        command += f" --key {key}.key --stream soak --report {{report}}"
        command += f" {ANY} {' '.join(files)} {url(self.outputs[0])}"
        self.service = Service(lane.setting, name, command, env=lane.clocks["signer"].env)
        self.reader = Reader(key, lane.known)
        # The sequence numbers with which its process may begin.
        self.starts = range(1)


class Verifier:
    def __init__(self, lane: "Lane", name: str) -> None:
        kind, clock, self.output = lane.kind, lane.clocks["verifier"], bound_socket()
        self.file = Tail(lane.setting.place, kind.delivered) if "restless" in name else None
        keys = "".join(f" --key {key}.pub" for key in sorted(set(kind.keys)))
        command = kind.verify + ("" if "--trust" in kind.verify else keys)
        if kind.names_state:
            command += f" --state {name.split()[0]}.state"
        command += " --stream soak --report {report}"
        command += f" {ANY} {kind.delivered if self.file else url(self.output)}"
        self.service = Service(lane.setting, name, command, kind.channels, clock.env)
        self.ledger = Ledger(name, lane.outcome, kind.lease_micros)
        self.link = Link(self.service, clock, self.ledger, lane.setting.rng, lane.outcome.counts)

    def deliveries(self) -> list[bytes]:
        return self.file.read() if self.file else [data for data, _ in drain(self.output)]


class Lane:
    def __init__(self, setting: Setting, outcome: Outcome) -> None:
        self.setting, self.outcome, self.kind = setting, outcome, KINDS[outcome.name]
        self.known: dict[bytes, Payload] = {}
        self.source, self.made = bound_socket(), 0
        self.clocks = {role: Clock(setting.place / role) for role in STEPS}
        self.steps = self.plan_steps()
        # The clock that is off, and when it is set right.
        self.stepped: tuple[Clock, float] | None = None
        (setting.place / "schema.toml").write_text(SCHEMA)
        (setting.place / "trust.toml").write_text(TRUST)
        keygen = self.kind.keygen.format(lifetime=round(setting.seconds) + 300)
        setting.make_keys([f"{keygen} {key}" for key in {*self.kind.keys, "stranger"}])
        self.signers = [
            Signer(self, f"{name} signer", command, key)
            for name, command, key in zip(
                ("steady", "restless"), self.kind.sign, self.kind.keys, strict=True
            )
        ]
        self.stranger = Signer(self, "stranger", self.kind.sign[0], "stranger")
        self.verifiers = [Verifier(self, f"{name} verifier") for name in ("steady", "restless")]
        self.services = [signer.service for signer in (*self.signers, self.stranger)]
        self.services += [verifier.service for verifier in self.verifiers]

    def run(self) -> None:
        fed = swept = 0
        ticks = self.setting.ticks(list(STEPS), TICK, lambda: bool(self.steps or self.stepped))
        for elapsed, role, how in ticks:
            self.carry()
            # A process that starts has only its host's clock to go by.
            if self.stepped and (how or elapsed >= self.stepped[1]):
                self.end_step()
            if how and role == "signer":
                self.stop_signer(self.signers[1], how)
                self.signers[1].service.start()
            elif how:
                self.stop_verifier(self.verifiers[1], how)
                self.verifiers[1].service.start()
                self.check_file(self.verifiers[1])
                self.verifiers[1].link.replay_recent()
            elif not self.stepped and self.steps and self.steps[0][0] <= elapsed:
                self.begin_step(elapsed)
            if how:
                self.outcome.counts[f"restarts by {how.name}"] += 1
            # Bounded, so that a stall is not followed by a flood.
            count = min(int(elapsed * self.kind.rate) - fed, self.kind.rate // 2)
            fed += count
            for signer in self.signers:
                self.feed(signer, count)
            if self.setting.rng.random() < 0.3:
                self.source.sendto(self.content(), self.stranger.service.addresses[0])
            if elapsed > swept:
                swept += 2
                self.forget(time.monotonic() - REMEMBERED)
            self.outcome.sample(elapsed, [self.signers[0].service, self.verifiers[0].service])
        self.end_step()
        for signer in self.signers:
            self.stop_signer(signer, SIGTERM)
        for verifier in self.verifiers:
            self.stop_verifier(verifier, SIGTERM)
            self.check_file(verifier)
        for archive in [signer.archive for signer in self.signers if signer.archive]:
            for file in self.kind.files:
                archive.audit(self.kind.audit, file)
        self.outcome.judge_memory()
        if not self.outcome.counts[DELIVERED]:
            self.outcome.fault("nothing was delivered", "so nothing was tested")

    def plan_steps(self) -> list[tuple[float, str, int]]:
        """When each clock steps, and by how much. However short the run, each goes far off."""
        rng, seconds = self.setting.rng, self.setting.seconds
        count = max(1, round(seconds / STEP_EVERY / len(STEPS)))
        return sorted(
            (rng.uniform(0, 0.9 * seconds), role, rng.choice(sizes if nth else sizes[:2]))
            for role, sizes in STEPS.items()
            for nth in range(count)
        )

    def begin_step(self, elapsed: float) -> None:
        _, role, seconds = self.steps.pop(0)
        clock = self.clocks[role]
        self.let_verifiers_judge(clock)
        clock.step(seconds)
        self.stepped = clock, elapsed + self.setting.rng.uniform(*STEP_LASTS)
        self.outcome.counts[f"clock steps {'ahead' if seconds > 0 else 'back'}, {role}s"] += 1

    def end_step(self) -> None:
        if self.stepped:
            self.let_verifiers_judge(self.stepped[0])
            self.stepped[0].set_right()
            self.stepped = None

    def let_verifiers_judge(self, clock: Clock) -> None:
        """So that the ledger knows by which time each datagram was judged."""
        for verifier in self.verifiers:
            if verifier.link.clock is clock:
                verifier.service.wait_until_idle()

    def check_file(self, verifier: Verifier) -> None:
        """While the verifier has nothing to deliver."""
        if not (file := verifier.file):
            return
        if not file.is_intact():
            self.outcome.fault("delivered but no longer in the file", str(verifier.service))
            file.begin()
        elif file.offset and not file.is_at_end():
            self.outcome.fault("a verifier's file has a torn end", str(verifier.service))

    def content(self) -> bytes:
        self.made += 1
        if self.outcome.name == "commands":
            return command_text(self.made)
        # The longest travels inline in pieces.
        length = self.setting.rng.choices([40, 200, 1316, 12_000], [72, 20, 7, 1])[0]
        # Any byte but a line's end.
        filler = self.setting.rng.randbytes(length).replace(b"\n", b"n").replace(b"\r", b"r")
        return b"%d " % self.made + filler

    def feed(self, signer: Signer, count: int) -> None:
        for _ in range(count):
            payload = Payload(self.content(), signer.key)
            self.known[payload.content] = payload
            signer.reader.feed(payload)
            if signer.archive:
                signer.archive.feed(payload)
            self.source.sendto(payload.content, signer.service.addresses[0])
        self.outcome.counts["payloads given to signers"] += count

    def carry(self) -> None:
        """Passes on what the senders have sent, and takes what the verifiers have delivered."""
        for service in self.services:
            if service.process.returncode is None:
                service.must_run()
        self.collect()
        links = [v.link for v in self.verifiers if v.service.process.returncode is None]
        for signer in self.signers:
            for channel, output in enumerate(signer.outputs):
                for data, sent_at in drain(output):
                    datagram = signer.reader.read(data, channel)
                    datagram.sent_at = sent_at
                    for link in links:
                        link.carry(datagram)
            while signer.reader.misdates:
                date = signer.reader.misdates.pop()
                if self.kind.rides_out_steps or not self.clocks["signer"].has_shown(date):
                    self.outcome.fault("misdated", f"{signer.service} signed at {date}")
        for channel, output in enumerate(self.stranger.outputs):
            for data, _ in drain(output):
                for link in links:
                    link.forge(data, channel)
        for link in links:
            link.tick()

    def collect(self) -> None:
        for verifier in self.verifiers:
            for content in verifier.deliveries():
                verifier.ledger.deliver(content, self.known.get(content))

    def forget(self, before: float) -> None:
        for signer in self.signers:
            if any(payload.fed_at < before for payload in signer.reader.unsigned.values()):
                raise TimeoutError(f"{signer.service} is {REMEMBERED} s behind: stuck, or starved")
        self.collect()
        for verifier in self.verifiers:
            verifier.ledger.forget(before)
        for content in [content for content, p in self.known.items() if p.fed_at < before]:
            del self.known[content]

    def wait(self, step: Callable[[], None], is_behind: Callable[[], bool]) -> None:
        """Lets a process catch up, so that a SIGKILL excuses the last burst and no more."""
        deadline = time.monotonic() + CATCH_UP
        while is_behind() and time.monotonic() < deadline:
            time.sleep(0.02)
            step()

    def trickle(self, count: int) -> None:
        self.carry()
        for signer in self.signers:
            if signer.service.process.returncode is None:
                self.feed(signer, count)

    def stop_signer(self, signer: Signer, how: Signals) -> None:
        reader = signer.reader
        if how == SIGKILL:
            self.wait(self.carry, lambda: bool(reader.unsigned))
        before_burst = reader.fed
        self.feed(signer, LAST_BURST)
        status = signer.service.stop(how)
        self.carry()
        for place, payload in reader.unsigned.items():
            if how == SIGKILL and place >= before_burst:
                if signer.archive:
                    signer.archive.excuse(payload)
                self.outcome.counts["excused: unsigned at a signer's SIGKILL"] += 1
            else:
                self.outcome.fault("never signed", f"{signer.service}, {payload}")
        if how == SIGTERM:
            report = self.checked_report(signer.service, status)
            for key, count in {
                "received": reader.fed,
                "delivered": reader.fed,
                "packets": reader.packets,
                "manifest_shards": reader.shards,
                "marks": reader.marks,
            }.items():
                self.outcome.expect(signer.service, f"{key} of a signer", report[key], count)
        if (first := reader.first_sequence) is not None:
            if first not in signer.starts:
                self.outcome.fault("not continued", f"{signer.service} began at {first}")
            signer.starts = range(first, first + 1)
        # Its files may have what a SIGKILL kept from its sockets.
        signed = reader.fed - len(reader.unsigned)
        signer.starts = range(signer.starts.start + signed, signer.starts.stop + reader.fed)
        signer.reader = Reader(signer.key, self.known)

    def stop_verifier(self, verifier: Verifier, how: Signals) -> None:
        ledger, service = verifier.ledger, verifier.service
        overdue = set(ledger.owed())
        # A detached payload can be held up behind one that has no manifest, until more come.
        self.wait(lambda: self.trickle(1), lambda: not overdue.isdisjoint(ledger.pending))
        self.trickle(LAST_BURST)
        time.sleep(0.02)
        self.carry()
        status = service.stop(how)
        self.collect()
        handed, delivered = ledger.handed, ledger.delivered
        excuses = ledger.end_run(how == SIGKILL, overdue)
        if how == SIGTERM:
            report, expect = self.checked_report(service, status), self.outcome.expect
            came = report["received"] + report["manifest_shards"]
            came += report["marks"] if self.kind.channels == 1 else 0
            expect(service, "received with shards and marks", came, handed)
            expect(service, "delivered", report["delivered"], delivered)
            refused = report.get("before_restart", 0)
            if service.runs == 1:
                expect(service, "before_restart in a first run", refused, 0)
            if (floored := excuses[CRASH_FLOOR] + excuses[STOP_FLOOR]) > refused:
                self.outcome.fault("floor not reported", f"{service}: {refused} of {floored}")

    def checked_report(self, service: Service, status: int) -> dict[str, Any]:
        report, expect = service.report(), self.outcome.expect
        rejected = sum(report["rejected"].values())
        parts = sum(report.get(key, 0) for key in PARTS)
        expect(service, "sum of the parts", parts + rejected, report["received"])
        expect(service, "exit status", status, 1 if rejected else 0)
        expect(service, "throttled", report["rejected"]["throttled"], 0)
        for key in ("kernel_drops", "unsent", "unfit"):
            expect(service, key, report[key], 0)
        for key in ("blocks", "seals"):
            expect(service, f"spliced {key}", report.get(key, {}).get("spliced", 0), 0)
        self.outcome.counts["reports checked"] += 1
        return report
