"""Real brokers on 127.0.0.1, for the tests and the benchmark. Each has a folder of its own."""

import json
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parent.parent
KAFKA = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "kafka/lib"
PATIENCE = 120


def free_port() -> int:
    """One below the range that the system gives to clients, so it stays free over a restart."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2), "big") % 20_000
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return port


class Server:
    def __init__(self, home: Path, port: int, command: Sequence[str | Path]) -> None:
        self.home, self.port, self.command = home, port, command
        self.address = f"127.0.0.1:{port}"
        self.start()

    def start(self) -> None:
        with open(self.home / "server.log", "ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd=self.home)
        deadline = time.monotonic() + PATIENCE
        while True:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    return
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError((self.home / "server.log").read_text())
            time.sleep(0.02)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def nats(home: Path, settings: str = "jetstream { store_dir: store }") -> Server:
    home.mkdir()
    port = free_port()
    (home / "nats.conf").write_text(f"listen: 127.0.0.1:{port}\n{settings}\n")
    return Server(home, port, ["nats-server", "-c", "nats.conf"])


def mosquitto(home: Path) -> Server:
    home.mkdir()
    port = free_port()
    (home / "mqtt.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    return Server(home, port, ["mosquitto", "-c", "mqtt.conf"])


def kafka(home: Path, listener: str = "", settings: str = "") -> Server:
    """`listener` is a second one for clients, such as SASL_SSL://127.0.0.1:PORT."""
    home.mkdir()
    port, controller = free_port(), free_port()
    listeners = ",".join(filter(None, [f"PLAINTEXT://127.0.0.1:{port}", listener]))
    (home / "server.properties").write_text(f"""
        process.roles=broker,controller
        node.id=1
        controller.quorum.voters=1@127.0.0.1:{controller}
        controller.listener.names=CONTROLLER
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL
        listeners={listeners},CONTROLLER://127.0.0.1:{controller}
        advertised.listeners={listeners}
        log.dirs=data
        offsets.topic.replication.factor=1
        offsets.topic.num.partitions=1
        group.initial.rebalance.delay.ms=0
        broker.heartbeat.interval.ms=500
        broker.session.timeout.ms=4000
        {settings}
    """)
    java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{KAFKA}/*"]
    cluster = ["--cluster-id", f"A{uuid.uuid4().hex[:20]}A"]
    formatting = ["kafka.tools.StorageTool", "format", "--config", "server.properties", *cluster]
    subprocess.run([*java, *formatting], cwd=home, check=True, capture_output=True)
    return Server(home, port, [*java, "kafka.Kafka", "server.properties"])


@dataclass
class Received:
    topic: str
    payload: bytes | None
    headers: list[tuple[str, bytes | None]]
    key: bytes | None = None
    partition: int = 0

    def header(self, name: str) -> bytes | None:
        return dict(self.headers).get(name)


class NatsClient:
    """Speaks the protocol itself, so that it can also send what no library would."""

    def __init__(self, server: Server) -> None:
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE)
        self.reader, self.inbox = self.socket.makefile("rb"), f"_INBOX.{uuid.uuid4().hex}"
        self.received: list[Received] = []
        self.socket.sendall(b'CONNECT {"verbose":false,"headers":true,"no_responders":true}\r\n')
        self.subscribe(self.inbox)

    def subscribe(self, subject: str) -> None:
        self.socket.sendall(f"SUB {subject} {uuid.uuid4().hex}\r\n".encode())
        self.sync()

    def publish(
        self,
        subject: str,
        payload: bytes,
        headers: Sequence[tuple[str, bytes]] = (),
        reply: str = "",
        status: bytes = b"",
    ) -> None:
        lines = [b"NATS/1.0" + status, *(name.encode() + b": " + value for name, value in headers)]
        block = b"\r\n".join([*lines, b"", b""]) if headers or status else b""
        sizes = f"{len(block)} {len(block) + len(payload)}" if block else len(payload)
        line = f"{'HPUB' if block else 'PUB'} {subject} {reply} {sizes}\r\n"
        self.socket.sendall(line.encode() + block + payload + b"\r\n")

    def sync(self) -> list[Received]:
        """All that has come, once the server has read all that was sent."""
        self.socket.sendall(b"PING\r\n")
        while self._read() != b"PONG":
            pass
        return self.received

    def ask(self, operation: str, **request: object) -> Any:
        body = json.dumps(request).encode() if request else b""
        self.publish(f"$JS.API.{operation}", body, reply=self.inbox)
        while not (self.received and self.received[-1].topic == self.inbox):
            self._read()
        answer = json.loads(self.received.pop().payload or b"{}")
        assert "error" not in answer, answer
        return answer

    def add_stream(self, name: str, **settings: object) -> None:
        """It keeps all subjects under its name."""
        self.ask(f"STREAM.CREATE.{name}", name=name, subjects=[f"{name}.>"], **settings)

    def count(self, stream: str) -> int:
        return int(self.ask(f"STREAM.INFO.{stream}")["state"]["messages"])

    def stored(self, stream: str) -> list[Received]:
        count, name = self.count(stream), uuid.uuid4().hex
        config = {"durable_name": name, "ack_policy": "none"}
        self.ask(f"CONSUMER.DURABLE.CREATE.{stream}.{name}", stream_name=stream, config=config)
        self.received = []
        while len(self.received) < count:
            wanted = min(count, len(self.received) + 1000)
            batch = str(wanted - len(self.received)).encode()
            self.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}", batch, reply=self.inbox)
            while len(self.received) < wanted:
                self._read()
        stored, self.received = self.received, []
        return stored

    def _read(self) -> bytes:
        verb, *words = self.reader.readline().split()
        assert verb != b"-ERR", words
        if verb == b"PING":
            self.socket.sendall(b"PONG\r\n")
        if verb in (b"MSG", b"HMSG"):
            block = self.reader.read(int(words[-2]) if verb == b"HMSG" else 0)
            payload = self.reader.read(int(words[-1]) - len(block) + 2)[:-2]
            pairs = (line.split(b":", 1) for line in block.split(b"\r\n")[1:] if line)
            headers: list[tuple[str, bytes | None]] = [(n.decode(), v.strip()) for n, v in pairs]
            self.received.append(Received(words[0].decode(), payload, headers))
        return verb
