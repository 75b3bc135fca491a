"""Roughtime, against roughenough, Botan and plain sockets."""

import base64
import contextlib
import datetime
import json
import os
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

import pytest

from program import Service, Tap, need, refusal, sigcast, tool, wait_until
from receipts import Server, connect, public
from scripts.brokers import free_port

ROUGHENOUGH_KEY = "O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik="


def key():
    return base64.b64encode(public().encoded).decode()


def request(version=1, size=1024):
    """A request in the given version, or with `None` in Google's dialect."""
    if version is None:
        return (struct.pack("<II", 2, 64) + b"NONCPAD\xff" + os.urandom(64)).ljust(size, b"\0")
    head = b"ROUGHTIM" + struct.pack("<5I", size - 12, 4, 4, 36, 40) + b"VER\0NONCTYPEZZZZ"
    return (head + struct.pack("<I", version) + os.urandom(32)).ljust(size, b"\0")


def field(message, *tags):
    message = message[12:] if message.startswith(b"ROUGHTIM") else message
    count = int.from_bytes(message[:4], "little")
    starts = [8 * count + at for at in (0, *struct.unpack_from(f"<{count - 1}I", message, 4))]
    at = message[4 * count : 8 * count].index(tags[0]) // 4
    value = message[starts[at] : [*starts, None][at + 1]]
    return field(value, *tags[1:]) if tags[1:] else value


def client(port):
    sender = socket.socket(type=socket.SOCK_DGRAM)
    sender.settimeout(10)
    sender.connect(("127.0.0.1", port))
    return sender


def ask(server, options="", status=0, key="k.pub"):
    return sigcast(f"time --key {key} {options} {server}", status=status)


@contextlib.contextmanager
def relay(handle):
    """A port that answers one datagram with the replies that `handle` gives for it."""
    with socket.socket(type=socket.SOCK_DGRAM) as front:
        front.bind(("127.0.0.1", 0))
        front.settimeout(20)

        def serve():
            asked, sender = front.recvfrom(4096)
            for reply in handle(asked):
                front.sendto(reply, sender)

        thread = threading.Thread(target=serve)
        thread.start()
        yield front.getsockname()[1]
        thread.join()


@pytest.mark.parametrize("place", [0, 5, 10])
@pytest.mark.parametrize(
    ("version", "command"),
    [
        (1, "roughenough_client 127.0.0.1 {port} -k {key} -t 10 --zulu"),
        (0x8000000C, "roughenough_client 127.0.0.1 {port} -k {key} -t 10 --zulu -P 19"),
        (
            None,
            "botan roughtime --host=127.0.0.1:{port} --pubkey={key} --chain-file=chain",
        ),
    ],
)
def test_other_clients_accept_their_place_in_a_batch_of_eleven(version, command, place):
    need(command.split()[0])
    server, replies = Server("--roughtime 0"), []

    def among_others(asked):
        with client(server.port) as ours, client(server.port) as others:
            with server.paused():
                for n in range(11):
                    ours.send(asked) if n == place else others.send(request(version))
            replies.append(ours.recv(4096))
        return replies

    with relay(among_others) as port:
        shown = tool(command.format(port=port, key=key())).decode()
    assert str(datetime.datetime.now(datetime.UTC).year) in shown
    assert field(replies[0], b"INDX") == struct.pack("<I", place)
    assert len(field(replies[0], b"PATH")) == 4 * (32 if version else 64)


@pytest.mark.parametrize("skew", [0, 3600, -500])
def test_our_client_accepts_roughenough_and_shows_the_offset(skew):
    need("roughenough_server")
    port = free_port()
    command = f"roughenough_server -q -i 127.0.0.1 -p {port} -j 1 --insecure-zero-seed"
    Service.running.append(subprocess.Popen([*command.split(), f"--fixed-offset={skew}"]))
    wait_until(lambda: f":{port:04X} " in Path("/proc/net/udp").read_text())
    reading = json.loads(ask(f"127.0.0.1:{port}", "--json", key=ROUGHENOUGH_KEY).stdout)
    assert reading["offset_least_seconds"] < skew < reading["offset_most_seconds"] < skew + 30
    shown = ask(f"127.0.0.1:{port}", key=ROUGHENOUGH_KEY).stdout.decode()
    assert {0: "agrees", 3600: "is behind", -500: "is ahead"}[skew] in shown
    assert "another key" in ask(f"127.0.0.1:{port}", "--timeout 300ms", status=2).stderr


@pytest.mark.parametrize("dialect", ["1", "draft-19", "draft-11", "draft-8", "google"])
def test_every_dialect_over_udp_and_tcp(dialect):
    server = Server("--roughtime 0 --radius 5s")
    Path("bare").write_text(f"{key()}\r\n")
    for scheme, name in [("udp", "bare"), ("tcp", public().encoded.hex())][
        : 1 if dialect == "google" else 2
    ]:
        done = ask(f"{scheme}://127.0.0.1:{server.port}", f"--json --dialect {dialect}", key=name)
        reading = json.loads(done.stdout)
        assert reading["radius_seconds"] == 5 and abs(reading["offset_seconds"]) < 2
    assert key() in server.log


def test_a_replayed_reply_fails_and_junk_does_not_hide_the_real_one():
    server = Server("--roughtime 0")

    def forward(asked):
        with client(server.port) as sender:
            sender.send(asked)
            return sender.recv(4096)

    old = forward(request())
    with relay(lambda _: [old]) as port:
        assert "another request" in ask(f"127.0.0.1:{port}", "--timeout 900ms", status=1).stderr
    with relay(lambda asked: [b"junk", old, forward(asked)]) as port:
        ask(f"127.0.0.1:{port}")
    assert "nothing listens" in ask(f"127.0.0.1:{free_port()}", status=2).stderr
    assert "no answer" in ask(Tap().url, "--timeout 150ms", status=2).stderr


def test_bad_datagrams_get_silence_and_no_reply_outgrows_its_request():
    server = Server("--roughtime 0")
    bad = [
        b"",
        os.urandom(1024),
        request(size=1020),
        request(None, 1020),
        request(7),
        request()[:-4],
    ]
    bad += [request(None, 2048), request(None, 9000), request(size=4000)]
    good = [request(version) for version in (1, 0x8000000C, 0x8000000B, 0x80000008, None) * 12]
    with client(server.port) as sender:
        with server.paused():
            for datagram in bad + good:
                sender.send(datagram)
        replies = [sender.recv(4096) for _ in good]
    assert {field(reply, b"NONC") for reply in replies} == {field(one, b"NONC") for one in good}
    assert max(map(len, replies)) < 1024
    assert (server.metric("roughtime_ignored_total"), server.metric("roughtime_replies_total")) == (
        len(bad),
        60,
    )


def test_tcp_takes_packets_back_to_back_and_closes_on_a_bad_one():
    server, asked = Server("--roughtime 0"), [request(), request(0x8000000C, 100), request()]
    with connect(server.port, b"".join(asked) + b"ROUGHTIM\xff\xff\xff\xff" + request()) as stream:
        replies = stream.makefile("rb").read().split(b"ROUGHTIM")[1:]
    assert [field(reply[4:], b"NONC") for reply in replies] == [
        field(one, b"NONC") for one in asked
    ]


def test_the_online_key_rotates():
    server, seen = Server("--roughtime 0 --rotate 200ms"), set()
    with client(server.port) as sender:
        for _ in range(3):
            sender.send(request())
            seen.add(field(sender.recv(4096), b"CERT", b"DELE", b"PUBK"))
            ask(f"127.0.0.1:{server.port}")
            time.sleep(0.25)
    assert len(seen) == 3 and public().encoded not in seen


def test_only_ed25519_tells_the_time():
    sigcast("keygen p --scheme p256")
    assert "Ed25519" in refusal("receipt serve --key p.key --roughtime 0")
    assert "Ed25519" in refusal(f"time --key p.pub 127.0.0.1:{free_port()}")
