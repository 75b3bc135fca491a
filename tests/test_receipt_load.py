"""The receipt server against bad requests, slow clients, crowds and its own end."""

import contextlib
import json
import re
import signal
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest

from program import ROOT, SIGCAST, Service, need, sigcast, tool, wait_until
from receipts import (
    TOKEN,
    Request,
    Server,
    allow_sockets,
    answer,
    burst,
    connect,
    hammer,
    public,
    secret_file,
)
from scripts.brokers import free_port

pytestmark = pytest.mark.load

HEX = "00" * 32
MIB = 1 << 20


def test_each_bad_request_gets_its_status_and_cause():
    secret_file("app", TOKEN)
    server, documents = Server("--document-token-file app"), f"/v1/documents?nonce={HEX}"
    described = json.loads(server.ask("GET", "/openapi.json")[1])["paths"]
    for path, body, status, cause in [
        ("/v1/receipts", "", 400, "the body is"),
        ("/v1/receipts", b"\xff\xfe", 400, "the body is"),
        ("/v1/receipts", "[" * 1000, 400, "the body is"),
        ("/v1/receipts", json.dumps({"sha256": HEX}), 400, "missing field `nonce`"),
        (
            "/v1/receipts",
            json.dumps({"sha256": HEX, "nonce": HEX, "kind": 2}),
            400,
            "unknown field",
        ),
        (
            "/v1/receipts",
            json.dumps({"sha256": f"{HEX}  -", "nonce": HEX}),
            400,
            "sha256: 32 bytes",
        ),
        ("/v1/receipts", json.dumps({"sha256": HEX, "nonce": "00"}), 400, "nonce: 32 bytes"),
        ("/v1/receipts", bytes(3 * MIB), 413, "SHA-256, not the document"),
        ("/v1/receipts", iter([bytes(600)] * 2), 413, "1024 bytes"),
        ("/v1/documents", "x", 400, "?nonce=HEX"),
        (documents, bytes(MIB + 1), 413, "1048576 bytes"),
        (documents, iter([bytes(MIB)] * 2), 413, "1048576 bytes"),
    ]:
        got, problem, _ = server.ask("POST", path, body, TOKEN)
        assert got == status and cause in json.loads(problem)["detail"]
        assert str(status) in described[path.split("?")[0]]["post"]["responses"]
    for path, methods in described.items():
        wrong = server.ask("DELETE", path)
        assert wrong[0] == 405 and wrong[2]["Allow"].startswith(next(iter(methods)).upper())
    assert server.ask("GET", "/v2")[0] == 404
    assert server.ask("GET", "/health", Padding="x" * 20_000)[0] == 431
    assert answer(connect(server.http_port, b"\x16\x03\x01 no HTTP\r\n\r\n"))[0] == 400
    assert (
        server.metric('refused_total{status="413"}') == 4 and server.metric("signatures_total") == 0
    )
    assert server.ask("POST", documents, iter([b"in ", b"chunks"]), TOKEN)[1].endswith(
        b"\nin chunks"
    )


def test_past_the_queue_s_bound_the_rest_are_told_to_come_back():
    answers = burst(Server("--queue 10"), 50)
    served = [request.check(body) for request, status, body, _ in answers if status == 200]
    refused = [headers["Retry-After"] for _, status, _, headers in answers if status == 503]
    assert len(served) == 10 and refused == ["1"] * 40


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_all_that_was_taken_is_answered_at_shutdown(how):
    sigcast("keygen slow --scheme rsa")
    server, key = Server("--batching none", key="slow.key"), public("slow")
    idle = connect(server.http_port)
    answers = burst(server, 200, then=lambda: server.process.send_signal(how))
    assert len([request.check(body, key) for request, _, body, _ in answers]) == 200
    server.wait()
    assert "issued 200 receipts" in server.log and idle.recv(1) == b""


def test_ten_thousand_connections_are_all_answered_in_bounded_memory():
    allow_sockets(12_000)
    server, key, requests = Server(), public(), [Request() for _ in range(10_000)]
    clients = [connect(server.http_port) for _ in requests]
    assert server.receipt()[0] == 200
    with server.paused():
        for client, request in zip(clients, requests, strict=True):
            client.sendall(request.bytes)
    statuses = []
    for client, request in zip(clients, requests, strict=True):
        with client:
            status, body, _ = answer(client)
        statuses.append(status)
        if status == 200 and len(statuses) % 20 == 0:
            request.check(body, key)
    assert (
        set(statuses) <= {200, 503}
        and server.metric("receipts_total") == statuses.count(200) + 1 > 2000
    )
    assert server.memory() < 128 * MIB


POST = b"POST /v1/receipts HTTP/1.1\r\n"
MANY_HEADERS = b"".join(b"X%d: %s\r\n" % (n, b"x" * 68) for n in range(95))
# Unfinished requests that each fill another of a connection's buffers.
LONG_HEAD = POST + b"X: " + b"x" * 8000
LONG_TRAILER = POST + MANY_HEADERS + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX: " + b"x" * 8100
UPLOAD = (
    f"POST /v1/documents?nonce={HEX} HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n"
    f"Content-Length: {MIB}\r\n\r\n"
).encode() + bytes(MIB - 1)


def test_ten_thousand_slow_clients_and_slow_documents_hold_neither_the_server_nor_its_memory():
    allow_sockets(12_000)
    secret_file("app", TOKEN)
    server, starts = Server("--document-token-file app"), [LONG_HEAD, Request().bytes[:-1]]
    with contextlib.ExitStack() as stack:
        uploads = [stack.enter_context(connect(server.http_port, UPLOAD)) for _ in range(40)]
        slow = [
            stack.enter_context(connect(server.http_port, starts[n % 2])) for n in range(10_000)
        ]
        began = time.monotonic()
        assert server.receipt()[0] == 200
        # Sooner than any of them could have run out of time.
        assert time.monotonic() - began < 8
        assert server.memory() < 128 * MIB
        assert answer(uploads[-1])[0] == 503
        for client in (uploads[0], slow[-1]):
            with contextlib.suppress(ConnectionResetError):
                assert client.recv(1) == b""


@pytest.mark.parametrize("documents", [0, 32])
def test_the_costliest_slow_requests_stay_within_the_memory(documents):
    allow_sockets(12_000)
    secret_file("app", TOKEN)
    server = Server("--document-token-file app" if documents else "")
    with contextlib.ExitStack() as stack:
        for start in [UPLOAD] * documents + [LONG_TRAILER] * 10_000:
            stack.enter_context(connect(server.http_port, start))
        assert server.receipt()[0] == 200
        assert server.memory() < 128 * MIB


def test_only_a_body_that_was_read_keeps_its_connection_and_trailers_are_bounded():
    server = Server()
    for start, status, closes in [
        (b"GET /health HTTP/1.1\r\n\r\n", 200, False),
        (b"GET /health HTTP/1.1\r\nContent-Length: 1\r\n\r\nx", 200, True),
        (POST + b"Content-Length: 1\r\n\r\nx", 400, False),
        (POST + b"Content-Length: 1025\r\n\r\n" + bytes(1025), 413, True),
        (LONG_TRAILER + b"\r\n\r\n", 400, False),
        (LONG_TRAILER + b"x" * 200 + b"\r\n\r\n", 400, True),
    ]:
        with connect(server.http_port, start) as client:
            got, _, headers = answer(client)
        assert (got, headers["Connection"] == "close") == (status, closes)


def test_slow_tls_clients_stay_within_the_memory_too():
    allow_sockets(12_000)
    tool("openssl req -x509 -key k.key -subj /CN=s -out tls.pem")
    secret_file("app", TOKEN)
    server = Server("--tls-cert tls.pem --tls-key k.key --document-token-file app")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # Most of the longest handshake message that the library would gather.
    record = b"\x16\x03\x01\x40\x00"
    endless = (
        record
        + b"\x01\x00\xff\xff"
        + bytes(16380)
        + (record + bytes(16384)) * 2
        + record
        + bytes(16000)
    )
    with contextlib.ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(context.wrap_socket(connect(server.http_port))).sendall(UPLOAD)
        for _ in range(3000):
            stack.enter_context(connect(server.http_port, endless))
        with context.wrap_socket(connect(server.http_port)) as client:
            client.sendall(Request().bytes)
            assert answer(client)[0] == 200
        assert server.memory() < 128 * MIB


def test_haproxy_hides_a_replica_that_is_killed_under_load():
    need("haproxy")
    replicas = []
    for name in "abc":
        sigcast(f"receipt delegate --key k.key {name}")
        replicas.append(Server(f"--numbers {name}.numbers", key=f"{name}.key"))
    ports = [free_port(), *(replica.http_port for replica in replicas)]
    example = (ROOT / "packaging/haproxy.cfg").read_text()
    Path("haproxy.cfg").write_text(
        re.sub(r":842(\d)", lambda port: f":{ports[int(port[1])]}", example)
    )
    Service.running.append(subprocess.Popen(["haproxy", "-db", "-f", "haproxy.cfg"]))

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports[0])) == 0

    wait_until(is_up)
    names = [f"f{n}" for n in range(1500)]
    for name in names:
        Path(name).write_text(name)
    command = [
        SIGCAST,
        "receipt",
        "get",
        "--key",
        "k.pub",
        "--server",
        f"http://127.0.0.1:{ports[0]}",
        *names,
    ]

    def kill_one():
        Service.running.append(subprocess.Popen(command))
        wait_until(Path("f0.receipt").exists)
        replicas[1].kill()

    answers, key = hammer(ports[0], 64, 2, kill_one), public()
    assert {status for _, status, _ in answers} == {200}
    proved = [request.check(body, key) for request, _, body in answers]
    assert {one.replica for one in proved} == set("abc") and {
        one.replica for one in proved[-60:]
    } == set("ac")
    assert len({(one.replica, one.number) for one in proved}) == len(proved)
    assert Service.running[-1].wait(60) == 0
    Path("all").write_text("".join(Path(f"{name}.receipt").read_text() for name in names))
    assert (
        "verified 1500, refused 0"
        in sigcast("receipt verify-log --key k.pub all", status=(0, 1)).stderr
    )
