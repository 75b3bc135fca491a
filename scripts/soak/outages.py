"""A multicast flow whose interface is deleted and made again, beside dead outputs and blocked logs.

It runs as a process of its own, in a network namespace with no route out.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO

from .ledger import DELIVERED
from .link import bound_socket, drain
from .outcome import Outcome
from .service import HOST, Service
from .setting import PATIENCE, Setting

GROUP, DEAD_HOST = "udp://239.1.0.1:5500?iface=red", "udp://10.2.0."
VERIFIER = '[[verify.key]]\nfile = "trusted.pub"\n[[stream]]\nname = "soak"\nfrom = "{}"\nto = {}\n'
TICK, PAYLOADS_A_TICK = 0.05, 10
# Seconds: what may be lost before and after an outage, its longest length, and the longest calm.
IN_FLIGHT, RECOVERY, LONGEST, CALM = 1, 2, 1.5, 12
# The logs are read this seldom, and are full in between.
READ_EVERY = 60
NO_INTERFACE = "excused: its interface was away"


class FullPipe:
    """A named pipe whose reader takes nothing until it is asked."""

    def __init__(self, path: Path) -> None:
        os.mkfifo(path)
        self.end = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def fill(self) -> None:
        for size in (4096, 1):
            with contextlib.suppress(BlockingIOError):
                while True:
                    os.write(self.end, bytes(size))

    def read(self) -> str:
        with contextlib.suppress(BlockingIOError):
            return os.read(self.end, 1 << 20).replace(b"\0", b"").decode()
        return ""


class Unheard(Service):
    text = ""

    def open_log(self) -> IO[bytes]:
        self.pipe = FullPipe(self.log)
        return super().open_log()

    def said(self) -> str:
        self.text += self.pipe.read()
        return self.text


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def add_interface(name: str, address: str) -> None:
    ip(
        f"link add {name} up type veth peer {name}-far",
        f"link set {name}-far up",
        f"address add {address}/24 dev {name}",
    )


class Outages:
    def __init__(self, setting: Setting, outcome: Outcome) -> None:
        self.setting, self.outcome = setting, outcome
        ip("link set lo up")
        add_interface("red", "10.1.0.1")
        add_interface("dead", "10.2.0.1")
        setting.make_keys(["keygen trusted"])
        FullPipe(setting.place / "stuck").fill()
        self.source, self.player = bound_socket(), bound_socket()
        outputs = [
            f"{DEAD_HOST}8:6000",
            "lines:stuck",
            f"udp://{HOST}:{self.player.getsockname()[1]}",
        ]
        (setting.place / "verifier.toml").write_text(VERIFIER.format(GROUP, outputs))
        self.verifier = Unheard(setting, "verifier", "run --report {report} verifier.toml")
        sign = "sign --key trusted.key --stream soak --block 1 --report {report}"
        endpoints = f"udp://{HOST}:0 {DEAD_HOST}9:6000 {GROUP}"
        self.signer = Unheard(setting, "signer", f"{sign} {endpoints}")
        self.services: list[Service] = [self.signer, self.verifier]
        self.fed = 0
        # When each payload was fed that has not been delivered.
        self.pending: dict[bytes, float] = {}
        # The same for those that the last outage excuses.
        self.late: dict[bytes, float] = {}

    def run(self) -> None:
        rng, began, read_at = self.setting.rng, time.monotonic(), self.read_logs()
        while time.monotonic() < began + self.setting.seconds:
            if time.monotonic() > read_at + READ_EVERY:
                read_at = self.read_logs()
            left = began + self.setting.seconds - time.monotonic()
            self.carry(IN_FLIGHT + rng.uniform(0.2, max(0.2, min(CALM, left))))
            self.judge(time.monotonic() - IN_FLIGHT)
            ip("link delete red")
            self.carry(rng.choice([0, rng.uniform(0, LONGEST)]))
            add_interface("red", "10.1.0.1")
            self.carry(RECOVERY)
            self.outcome.counts[NO_INTERFACE] += len(self.pending)
            self.outcome.counts["interfaces deleted and made again"] += 1
            self.late, self.pending = self.pending, {}
            self.outcome.sample(time.monotonic() - began, self.services)
            if self.setting.interrupted.is_set():
                break
        self.carry(IN_FLIGHT)
        self.finish()

    def carry(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            for service in self.services:
                service.must_run()
            for _ in range(PAYLOADS_A_TICK):
                self.fed += 1
                content = b"%d %s" % (self.fed, self.setting.rng.randbytes(400).hex().encode())
                self.pending[content] = time.monotonic()
                self.source.sendto(content, self.signer.addresses[0])
            time.sleep(TICK)
            self.collect()

    def collect(self) -> None:
        for content, _ in drain(self.player):
            if self.late.pop(content, None):
                self.outcome.counts[NO_INTERFACE] -= 1
            elif not self.pending.pop(content, None):
                self.outcome.fault("forged or delivered twice", repr(content[:24]))
            self.outcome.counts[DELIVERED] += 1

    def judge(self, before: float) -> None:
        for content in [content for content, at in self.pending.items() if at < before]:
            self.outcome.fault("lost", f"{content[:24]!r}, while its interface was there")
            del self.pending[content]

    def read_logs(self) -> float:
        for service in (self.signer, self.verifier):
            service.said()
            time.sleep(TICK)
            service.said()
            service.pipe.fill()
        return time.monotonic()

    def finish(self) -> None:
        """Both must have told of every kind of trouble, and must stop while their logs are full."""
        self.read_logs()
        for service in (self.signer, self.verifier):
            for trouble in ("interface red", DEAD_HOST):
                if trouble not in service.text:
                    self.outcome.fault("not told", f"{service} never names {trouble}")
        expect = self.outcome.expect
        expect(self.signer, "exit status", self.signer.stop(signal.SIGTERM), 0)
        # Its stuck pipe has missed records.
        expect(self.verifier, "exit status", self.verifier.stop(signal.SIGTERM), 2)
        self.collect()
        self.judge(time.monotonic())
        signed, verified = self.signer.report(), self.verifier.report()
        expect(self.signer, "delivered", signed["delivered"], self.fed)
        expect(self.verifier, "delivered", verified["delivered"], self.outcome.counts[DELIVERED])
        given, unsent = self.fed + 2 * verified["delivered"], signed["unsent"] + verified["unsent"]
        self.outcome.counts.update(
            {"given to dead outputs": given, "unsent to dead outputs": unsent}
        )
        # It is a lower bound: the kernel holds a few for a dead host, and tells of only some.
        if unsent < 0.75 * given:
            self.outcome.fault("not counted", f"{unsent} unsent, of {given}")
        self.outcome.judge_memory()


class Isolated:
    """Runs the lane in its namespace, and takes over its outcome."""

    def __init__(self, setting: Setting, outcome: Outcome) -> None:
        self.setting, self.outcome = setting, outcome

    def run(self) -> None:
        setting = self.setting
        # All that it starts ends with it.
        unshare = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc"
        child = subprocess.Popen(
            [*unshare.split(), sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        setting.processes.append(child)
        assert child.stdin and child.stdout
        pickle.dump((setting.program, setting.place, setting.seconds, setting.rng), child.stdin)
        child.stdin.flush()
        while child.poll() is None and not setting.interrupted.wait(1):
            pass
        # The end of its input interrupts it.
        result = child.communicate(timeout=3 * PATIENCE)[0]
        if child.returncode:
            raise RuntimeError(f"it ended with {child.returncode}")
        vars(self.outcome).update(vars(pickle.loads(result)))


def main() -> None:
    (program, place, seconds, rng), outcome = pickle.load(sys.stdin.buffer), Outcome("outages")
    setting = Setting(program, place, seconds, rng, threading.Event())

    def wait_for_end_of_input() -> None:
        os.read(0, 1)
        setting.interrupted.set()

    threading.Thread(target=wait_for_end_of_input, daemon=True).start()
    Outages(setting, outcome).run()
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    main()
