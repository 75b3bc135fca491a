"""A signed trust list, a verifier's copy of it, and messages' proofs."""

import os
import tempfile
import threading
import time
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from .. import brokers
from .commands import SMALL_SCHEMA
from .program import HOUR, Case, Program, wait_for

LIST = """\
[[key]]
file = "north.pub"
streams = ["prices.north.*"]
not_before = 2024-12-31
not_after = 2025-06-30

[[key]]
file = "stolen.pub"
streams = ["*"]

[[key]]
file = "old.pub"
streams = ["*"]

[[key]]
file = "grid.pub"
streams = ["grid"]
allow = { action = ["open"] }

[[revoked]]
file = "old.pub"

[[revoked]]
file = "stolen.pub"
from_period = 1
declared_at = 2025-02-01T00:00:00Z
"""
URL = "http://127.0.0.1:7002/fleet.list"


def trust(sc: Program) -> Case:
    for key in ["root", "north", "old", "stolen --forward --period 1h --lifetime 8h"]:
        sc(f"keygen {key}")
    Path("grid.toml").write_text(SMALL_SCHEMA)
    sc("command keygen grid --schema grid.toml --bits 2048")
    Path("plain.txt").write_text('{"action": "open"}\n{"action": "close"}\n')
    sc("command sign --key grid.key --stream grid --masks 4 lines:plain.txt lines:commands.txt")
    flows: list[Case] = []
    for key, stream, refusal, later in [
        ("north", "prices.north.a", None, 0),
        ("north", "prices.south.a", "forbidden", 0),
        ("old", "any", "outside_validity", 0),
        ("stolen", "any", None, 0),
        ("stolen", "any", "outside_validity", 2 * HOUR),
    ]:
        sc.skip(later)
        flows.append({"file": f"{len(flows)}.txt", "stream": stream, "refusal": refusal})
        sc(f"sign --key {key}.key --stream {stream} lines:plain.txt lines:{flows[-1]['file']}")
    messages = signed_messages(sc)

    Path("fleet.toml").write_text(LIST)
    sc("trust sign --key root.key fleet.toml fleet.list --serial 2 --ends 30days")
    with HTTPServer(("127.0.0.1", 7002), SimpleHTTPRequestHandler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        following = f"verify --trust {URL} --root root.pub --stream any lines:-"
        with sc.keeping_state(), sc.started(following) as verifier:
            wait_for(verifier, b"trusting the list")
        site.shutdown()
    for name in ["plain.txt", "grid.toml", "grid.key", "north.key", "old.key", "stolen.key"]:
        os.remove(name)
    for state in Path("state").iterdir():
        if state.suffix != ".list":
            state.unlink()
    return {"flows": flows, "messages": messages, "url": URL, "now": sc.now()}


def signed_messages(sc: Program) -> list[Case]:
    with tempfile.TemporaryDirectory() as home, brokers.nats(Path(home, "nats"), "") as server:
        client, url = brokers.NatsClient(server), f"nats://{server.address}"
        client.subscribe("prices.north.*")
        with sc.started(
            f"sign --key north.key --header Kind {url}/raw.* {url}/prices.north.*"
        ) as signer:
            wait_for(signer, b"listening on")
            for number, payload in enumerate([b"one", b"", b"\xff\x00"]):
                client.publish(f"raw.{number}", payload, [("Kind", b"bid")] * number)
            while len(client.sync()) < 3:
                time.sleep(0.1)
    return [
        {
            "topic": one.topic,
            "payload": (one.payload or b"").hex(),
            "proof": (one.header("Sigcast-Proof") or b"").decode(),
            "headers": [["Kind", "bid"]] * number,
        }
        for number, one in enumerate(client.received)
    ]
