"""A receipt server under test, and clients that know nothing of sigcast's own."""

import asyncio
import contextlib
import hashlib
import http.client
import json
import os
import re
import resource
import signal
import socket
import time
from pathlib import Path

from program import Running, wait_until
from reference import receipt
from reference.schemes import PublicKey

TOKEN = "0123456789abcdef-token"


def public(name="k"):
    return PublicKey.from_pem(Path(f"{name}.pub").read_text())


def secret_file(name, content):
    Path(name).write_text(content)
    os.chmod(name, 0o600)


def allow_sockets(count):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(count, hard)), hard))


class Server(Running):
    def __init__(self, options="", key="k.key", http="127.0.0.1:0", **more):
        ready = "Roughtime listening" if "--roughtime" in options else "listening on"
        super().__init__(f"receipt serve --key {key} --http {http} {options}", ready, **more)
        self.http, port = re.search(r"listening on (https?://\S+:(\d+))", self.log).groups()
        self.http_port = int(port)

    def ask(self, method, path, body=None, token=None, **headers):
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=20)
        ) as client:
            client.request(method, path, body, headers)
            response = client.getresponse()
            return response.status, response.read(), response.headers

    def receipt(self, token=None):
        """The status, and what the reference verifier makes of the answer."""
        request = Request()
        status, body, _ = self.ask("POST", "/v1/receipts", request.body, token)
        return status, request.check(body) if status == 200 else json.loads(body)["detail"]

    def metric(self, name):
        page = self.ask("GET", "/metrics")[1].decode()
        return float(re.search(rf"^sigcast_{re.escape(name)} (\S+)", page, re.MULTILINE)[1])

    def reload(self):
        before = self.log.count("reloaded")
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.count("reloaded") > before)

    @contextlib.contextmanager
    def paused(self):
        """What is sent meanwhile is all waiting when the server wakes, and so shares a batch."""
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: Path(f"/proc/{self.process.pid}/stat").read_text().split()[2] == "T")
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Request:
    def __init__(self):
        self.sha256, self.nonce = hashlib.sha256(os.urandom(8)).digest(), os.urandom(32)
        self.body = json.dumps({"sha256": self.sha256.hex(), "nonce": self.nonce.hex()}).encode()
        head = f"POST /v1/receipts HTTP/1.1\r\nHost: x\r\nContent-Length: {len(self.body)}\r\n\r\n"
        self.bytes = head.encode() + self.body

    def check(self, line, key=None):
        return receipt.verify(line, key or public(), receipt.RECEIPT, self.sha256, self.nonce)


def connect(port, sending=b""):
    client = socket.create_connection(("127.0.0.1", port), timeout=30)
    client.sendall(sending)
    return client


def answer(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, response.read(), response.headers


def burst(server, count, then=lambda: None):
    """Requests that arrive together, each with its answer."""
    requests = [Request() for _ in range(count)]
    clients = [connect(server.http_port, b"GET /health HTTP/1.1\r\n\r\n") for _ in requests]
    assert all(answer(client)[0] == 200 for client in clients)
    with server.paused():
        for client, request in zip(clients, requests, strict=True):
            client.sendall(request.bytes)
        then()
    with contextlib.ExitStack() as stack:
        return [
            (request, *answer(stack.enter_context(client)))
            for request, client in zip(requests, clients, strict=True)
        ]


def hammer(port, clients, seconds, meanwhile):
    """Every client asks again and again, with no retry. Returns each request with its answer."""
    answers = []

    async def client(deadline):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while time.monotonic() < deadline:
            request = Request()
            writer.write(request.bytes)
            head = await reader.readuntil(b"\r\n\r\n")
            length = int(re.search(rb"content-length: (\d+)", head, re.IGNORECASE)[1])
            answers.append((request, int(head[9:12]), await reader.readexactly(length)))
        writer.close()

    async def run():
        asyncio.get_running_loop().call_later(seconds / 3, meanwhile)
        deadline = time.monotonic() + seconds
        await asyncio.wait_for(asyncio.gather(*(client(deadline) for _ in range(clients))), 60)

    asyncio.run(run())
    return answers
