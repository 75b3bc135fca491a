"""One kind of traffic: two signers, a stranger with another key, and two verifiers.

The steady signer and verifier run throughout, and show whether memory is flat. The restless ones
are restarted. Each verifier hears all three senders, over a link of its own.
"""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from signal import SIGKILL, SIGTERM, Signals
from typing import Any

from .ledger import DELIVERED, HOLD, Ledger
from .link import Link, bound_socket, drain
from .outcome import Outcome
from .service import HOST, Service
from .setting import Setting
from .wire import PERIOD_MICROS, Payload, Reader, command_text

ANY = f"udp://{HOST}:0"
SCHEMA = '[[field]]\nname = "id"\nrange = [0, 4294967295]\n'
TICK = 0.1
# Payloads are judged and forgotten at this age, long after they have gone stale.
REMEMBERED = 20
CATCH_UP = 8
LAST_BURST = 8


@dataclass(frozen=True)
class Kind:
    keygen: str
    # The steady signer's, and the restless one's.
    sign: tuple[str, str]
    verify: str
    # Payloads a second from each: what fills a steady verifier's caches in ten minutes.
    rate: int = 125
    keys: tuple[str, str] = ("trusted", "trusted")
    lease_micros: int = 1_000_000
    channels: int = 1


KINDS = {
    "inline": Kind("keygen", ("sign --block 1", "sign --delay 100ms"), "verify"),
    # Such a key has one signer at a time.
    "forward": Kind(
        f"keygen --forward --period {PERIOD_MICROS}us --lifetime {{lifetime}}s",
        ("sign --block 1", "sign --block 1"),
        f"verify --hold {HOLD}s",
        keys=("first", "second"),
    ),
    "detached": Kind(
        "keygen",
        ("sign --delay 400ms", "sign --delay 400ms"),
        f"verify --hold {HOLD}s --detached {ANY}",
        channels=2,
    ),
    "commands": Kind(
        "command keygen --schema schema.toml --bits 2048",
        ("command sign --masks 64", "command sign --masks 64"),
        "command verify",
        rate=60,
        lease_micros=0,
    ),
}


def url(bound: socket.socket) -> str:
    return f"udp://{HOST}:{bound.getsockname()[1]}"


class Signer:
    def __init__(self, lane: "Lane", name: str, command: str, key: str) -> None:
        self.key, self.outputs = key, [bound_socket() for _ in range(lane.kind.channels)]
        command += "".join(f" --detached {url(output)}" for output in self.outputs[1:])
        command += f" --key {key}.key --stream soak --report {{report}}"
        self.service = Service(lane.setting, name, f"{command} {ANY} {url(self.outputs[0])}")
        self.reader = Reader(key, lane.known)


class Verifier:
    def __init__(self, lane: "Lane", name: str) -> None:
        kind, self.output = lane.kind, bound_socket()
        command = kind.verify + "".join(f" --key {key}.pub" for key in sorted(set(kind.keys)))
        command += f" --state {name.split()[0]}.state --stream soak --report {{report}}"
        command += f" {ANY} {url(self.output)}"
        self.service = Service(lane.setting, name, command, kind.channels)
        self.ledger = Ledger(name, lane.outcome, kind.lease_micros)
        self.link = Link(self.service, self.ledger, lane.setting.rng, lane.outcome.counts)


class Lane:
    def __init__(self, setting: Setting, outcome: Outcome) -> None:
        self.setting, self.outcome, self.kind = setting, outcome, KINDS[outcome.name]
        self.known: dict[bytes, Payload] = {}
        self.source, self.made = bound_socket(), 0
        (setting.place / "schema.toml").write_text(SCHEMA)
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
        for elapsed, role, how in self.setting.ticks(["signer", "verifier"], TICK):
            self.carry()
            if how and role == "signer":
                self.stop_signer(self.signers[1], how)
                self.signers[1].service.start()
            elif how:
                self.stop_verifier(self.verifiers[1], how)
                self.verifiers[1].service.start()
                self.verifiers[1].link.replay_recent()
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
        for signer in self.signers:
            self.stop_signer(signer, SIGTERM)
        for verifier in self.verifiers:
            self.stop_verifier(verifier, SIGTERM)
        self.outcome.judge_memory()
        if not self.outcome.counts[DELIVERED]:
            self.outcome.fault("nothing was delivered", "so nothing was tested")

    def content(self) -> bytes:
        self.made += 1
        if self.outcome.name == "commands":
            return command_text(self.made)
        # The longest travels inline in pieces.
        length = self.setting.rng.choices([40, 200, 1316, 12_000], [72, 20, 7, 1])[0]
        return b"%d " % self.made + self.setting.rng.randbytes(length)

    def feed(self, signer: Signer, count: int) -> None:
        for _ in range(count):
            payload = Payload(self.content(), signer.key)
            self.known[payload.content] = payload
            signer.reader.feed(payload)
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
                for data in drain(output):
                    datagram = signer.reader.read(data, channel)
                    for link in links:
                        link.carry(datagram)
        for channel, output in enumerate(self.stranger.outputs):
            for data in drain(output):
                for link in links:
                    link.forge(data, channel)
        for link in links:
            link.tick()

    def collect(self) -> None:
        for verifier in self.verifiers:
            for content in drain(verifier.output):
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

    def stop_signer(self, signer: Signer, how: Signals) -> None:
        reader = signer.reader
        if how == SIGKILL:
            self.wait(self.carry, lambda: bool(reader.unsigned))
        before_burst = reader.fed
        self.feed(signer, LAST_BURST)
        status = signer.service.stop(how)
        self.carry()
        for sequence, payload in reader.unsigned.items():
            if how == SIGKILL and sequence >= before_burst:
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
            }.items():
                self.outcome.expect(signer.service, f"{key} of a signer", report[key], count)
        signer.reader = Reader(signer.key, self.known)

    def stop_verifier(self, verifier: Verifier, how: Signals) -> None:
        ledger, service = verifier.ledger, verifier.service
        for signer in self.signers:
            if signer.service.process.returncode is None:
                self.feed(signer, LAST_BURST)
        time.sleep(0.02)
        self.wait(self.collect, lambda: any(ledger.owed()))
        overdue = set(ledger.owed())
        self.carry()
        status = service.stop(how)
        self.collect()
        if how == SIGTERM:
            report = self.checked_report(service, status)
            came = report["received"] + report["manifest_shards"]
            self.outcome.expect(service, "received with shards", came, ledger.handed)
            self.outcome.expect(service, "delivered", report["delivered"], ledger.delivered)
        ledger.end_run(how == SIGKILL, overdue)

    def checked_report(self, service: Service, status: int) -> dict[str, Any]:
        report, expect = service.report(), self.outcome.expect
        rejected = sum(report["rejected"].values())
        parts = sum(report.get(key, 0) for key in ("delivered", "duplicate", "pieces", "skipped"))
        expect(service, "sum of the parts", parts + rejected, report["received"])
        expect(service, "exit status", status, 1 if rejected else 0)
        expect(service, "throttled", report["rejected"]["throttled"], 0)
        for key in ("kernel_drops", "unsent", "unfit"):
            expect(service, key, report[key], 0)
        for key in ("blocks", "seals"):
            expect(service, f"spliced {key}", report.get(key, {}).get("spliced", 0), 0)
        self.outcome.counts["reports checked"] += 1
        return report
