"""A long-running sigcast, through all its restarts."""

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from signal import SIGKILL, Signals
from typing import IO, Any

from .setting import PATIENCE, Setting

HOST = "127.0.0.1"


class Service:
    """It takes free ports at each start, so that nothing is sent to a port that it has left."""

    def __init__(
        self,
        setting: Setting,
        name: str,
        arguments: str,
        inputs: int = 1,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        self.setting, self.name, self.arguments, self.inputs = setting, name, arguments, inputs
        self.env = env
        self.runs = 0
        self.start()

    def __str__(self) -> str:
        return f"{self.name}, run {self.runs}"

    def start(self) -> None:
        self.runs += 1
        self.log = self.setting.place / f"{self.name}-{self.runs}.log".replace(" ", "-")
        arguments = self.arguments.format(report=self.log.with_suffix(".json").name)
        with self.open_log() as log:
            self.process = self.setting.spawn(arguments, log, self.env)
        deadline = time.monotonic() + PATIENCE
        while len(ports := re.findall(r"listening on \S+:(\d+).*\n", self.said())) < self.inputs:
            self.must_run()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self} does not listen: {self.said()}")
            time.sleep(0.005)
        self.addresses = [(HOST, int(port)) for port in ports]

    def open_log(self) -> IO[bytes]:
        return open(self.log, "wb")

    def said(self) -> str:
        return self.log.read_text()

    def must_run(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self} ended with {self.process.returncode}: {self.said()}")

    def stop(self, how: Signals) -> int:
        self.must_run()
        if how == SIGKILL:
            # So that it dies before, in or after the work that it was just given.
            time.sleep(self.setting.rng.choice([0, 0.0002, 0.001]))
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def wait_until_idle(self) -> None:
        """Until it has dealt with all that it was sent, and so has read its clock for that."""
        deadline, looks = time.monotonic() + PATIENCE, 0
        while looks < 2:
            self.must_run()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self} is never idle: stuck, or starved")
            looks = looks + 1 if not self.has_input() and self.is_asleep() else 0
            time.sleep(0.002)

    def has_input(self) -> bool:
        ports = "|".join(f"{port:04X}" for _, port in self.addresses)
        row = rf"^ *\d+: 0100007F:(?:{ports}) \S+ \S+ \w+:(\w+)"
        queues = re.findall(row, Path("/proc/net/udp").read_text(), re.MULTILINE)
        return any(int(queued, 16) for queued in queues)

    def is_asleep(self) -> bool:
        try:
            threads = [t.read_text() for t in Path(f"/proc/{self.process.pid}/task").glob("*/stat")]
        except (FileNotFoundError, ProcessLookupError):
            return False
        return all(stat.rpartition(") ")[2].startswith("S") for stat in threads)

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.log.with_suffix(".json").read_text())
        return report

    def memory(self) -> int:
        """Resident KiB, without the program's own pages, which come and go with the page cache."""
        self.must_run()
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"RssAnon:\s*(\d+)", status)[0])
