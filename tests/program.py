"""Runs the program under test, and talks to it over loopback."""

import contextlib
import json
import os
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SIGCAST = os.environ.get("SIGCAST", str(ROOT / "target/debug/sigcast"))
ANY = "udp://127.0.0.1:0"
SO_RCVBUFFORCE = 33
# Seconds for a whole process. It ends a hang, and is no test of speed.
HUNG = 300


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def tool(command, timeout=HUNG, **options):
    words = shlex.split(command)
    need(words[0])
    return subprocess.run(words, check=True, capture_output=True, timeout=timeout, **options).stdout


def sigcast(arguments, *more, status=0, **options):
    options.setdefault("stdout", subprocess.PIPE)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    command = [SIGCAST, *shlex.split(arguments), *more]
    done = subprocess.run(command, stderr=subprocess.PIPE, timeout=HUNG, **options)
    done.stderr = done.stderr.decode()
    assert done.returncode in (status if isinstance(status, tuple) else (status,)), done.stderr
    return done


def refusal(arguments, *more, **options):
    """The message of a run that must end with status 2."""
    return sigcast(arguments, *more, status=2, **options).stderr


def read_report(path):
    """The counters, after checking that they account for every datagram."""
    report = json.loads(Path(path).read_text())
    parts = ("delivered", "duplicate", "pieces", "skipped", "waiting", "before_restart")
    counted = sum(report.get(part, 0) for part in parts) + sum(report["rejected"].values())
    assert report["received"] == counted, report
    report["rejected"] = {reason: n for reason, n in report["rejected"].items() if n}
    return report


def sign(arguments, *more, **options):
    sigcast(f"sign --key k.key --report sign.json {arguments}", *more, **options)
    return read_report("sign.json")


def verify(arguments, *more, **options):
    sigcast(f"verify --key k.pub --report verify.json {arguments}", *more, **options)
    return read_report("verify.json")


def payloads(count, size, seed=0):
    """Distinct payloads; `size` is a length or a range of lengths."""
    rng = random.Random(seed)
    sizes = [size] if isinstance(size, int) else size
    return [
        (n.to_bytes(4, "big") + rng.randbytes(s))[:s]
        for n in range(count)
        for s in [rng.choice(sizes)]
    ]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


class Service:
    """A long-running sigcast, ready once it says that it listens."""

    reports = True
    running = []
    started = 0

    def __init__(self, arguments, ready="listening on", **options):
        Service.started += 1
        self.report = Path(f"service-{Service.started}.json").resolve()
        self.log_path = self.report.with_suffix(".log")
        command = [SIGCAST, *shlex.split(arguments)]
        command += ["--report", str(self.report)] if self.reports else []
        options.setdefault("stdin", subprocess.DEVNULL)
        with open(self.log_path, "wb") as log:
            self.process = subprocess.Popen(command, stderr=log, **options)
        Service.running.append(self.process)
        wait_until(lambda: ready in self.log or self.process.poll() is not None)
        assert ready in self.log, self.log

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def ports(self):
        return [
            int(port) for port in re.findall(r"listening on udp://\S+?:(\d+)\b(?![:\]])", self.log)
        ]

    def wait_for_ports(self, count):
        wait_until(lambda: len(self.ports) >= count)
        return self.ports

    @property
    def port(self):
        return self.ports[0]

    @property
    def url(self):
        return re.search(r"listening on (udp://\S+)", self.log)[1]

    def scrape(self):
        """Its metrics, none of which may have another's name and labels."""
        wait_until(lambda: "/metrics" in self.log)
        url = re.search(r"http://127\.0\.0\.1:\d+/metrics", self.log)[0]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, timeout=10) as reply:
            lines = [line for line in reply.read().decode().splitlines() if line[0] != "#"]
        metrics = {name: int(value) for name, value in (line.rsplit(" ", 1) for line in lines)}
        assert len(metrics) == len(lines), lines
        return metrics

    def memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

    def stop(self, status=0, how=signal.SIGINT):
        self.peak = self.memory()
        self.process.send_signal(how)
        return self.wait(status)

    def wait(self, status=0):
        assert self.process.wait(20) in (status if isinstance(status, tuple) else (status,)), (
            self.log
        )
        return read_report(self.report) if self.reports else None

    def kill(self):
        self.process.kill()
        self.process.wait()

    @classmethod
    def kill_all(cls):
        while cls.running:
            process = cls.running.pop()
            process.kill()
            process.wait()


class Running(Service):
    """A service that is asked for no report."""

    reports = False


class Tap:
    """An ordinary socket that keeps all that it receives."""

    def __init__(self, host="127.0.0.1", port=0, prepare=None):
        self.socket = socket.socket(
            socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM
        )
        try:
            self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
        except PermissionError:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 20)
        if prepare:
            prepare(self.socket)
        self.socket.bind((host, port))
        self.socket.settimeout(0.1)
        self.port = self.socket.getsockname()[1]
        self.url = f"udp://[{host}]:{self.port}" if ":" in host else f"udp://{host}:{self.port}"
        self.received, self.times, self.closing = [], [], False
        self.thread = threading.Thread(target=self.listen, daemon=True)
        self.thread.start()

    def listen(self):
        deadline = time.monotonic() + 120
        with self.socket:
            while time.monotonic() < deadline:
                was_closing = self.closing
                try:
                    datagram = self.socket.recv(65536)
                except TimeoutError:
                    if was_closing:
                        return
                else:
                    self.times.append(time.monotonic())
                    self.received.append(datagram)

    def wait_for(self, count):
        wait_until(lambda: len(self.received) >= count)
        return self.received

    def close(self):
        """All that came, once the socket has gone quiet."""
        self.closing = True
        self.thread.join()
        return self.received


def send(datagrams, port, host="127.0.0.1", source=None):
    """Slowly enough for a socket buffer of the default size."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.closing(socket.socket(family, socket.SOCK_DGRAM)) as sender:
        if source:
            sender.bind((source, 0))
        for number, datagram in enumerate(datagrams, 1):
            sender.sendto(datagram, (host, port))
            if number % 20 == 0:
                time.sleep(0.002)
