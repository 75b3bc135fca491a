"""Receipts, issued documents, replicas and an issue log."""

import hashlib
import http.client
import json
import os
import signal
import subprocess
from pathlib import Path

from .program import Case, Program, json_lines

TOKEN = "a-public-token-for-tests"


def ask_together(
    server: subprocess.Popen[bytes], port: int, requests: list[tuple[str, bytes]]
) -> list[bytes]:
    """The requests wait while the server is stopped, and so share a batch."""
    clients = [http.client.HTTPConnection("127.0.0.1", port, timeout=30) for _ in requests]
    for client in clients:
        client.request("GET", "/health")
        client.getresponse().read()
    server.send_signal(signal.SIGSTOP)
    for client, (route, body) in zip(clients, requests, strict=True):
        client.request("POST", route, body, {"Authorization": f"Bearer {TOKEN}"})
    server.send_signal(signal.SIGCONT)
    return [client.getresponse().read() for client in clients]


def receipts(sc: Program) -> Case:
    document, nonce = b"Admit one.\r\n\xff\x00\n", bytes(range(32)).hex()
    Path("document.bin").write_bytes(document)
    Path("app.token").write_text(f"{TOKEN}\n")
    asking = json.dumps({"sha256": hashlib.sha256(document).hexdigest(), "nonce": nonce}).encode()
    requests = [("/v1/receipts", asking)] * 4 + [(f"/v1/documents?nonce={nonce}", document)]
    sc("keygen office")
    sc("keygen branch --scheme p256")
    sc("receipt delegate --key office.key west")
    sc("receipt delegate --key branch.key east --scheme p256")
    os.remove("branch.key")
    made = []
    for name, key, public, options in [
        ("plain", "office", "office", ""),
        ("numbered", "office", "office", "--numbers numbers.json --issue-log issued.log"),
        ("west", "west", "office", "--degree 3"),
        ("east", "east", "branch", "--batching simple"),
    ]:
        with sc.server(f"--key {key}.key --document-token-file app.token {options}") as running:
            *lines, issued = ask_together(*running, requests)
        check = f"--key {public}.pub --nonce {nonce}"
        # The longest is of the largest batch.
        Path(f"{name}.receipt").write_bytes(max(lines, key=len))
        Path(f"{name}.issued").write_bytes(issued)
        receipt = json.loads(sc(f"receipt verify {check} --json document.bin {name}.receipt"))
        assert receipt["batch"] > 1, "the requests shared no batch; run this again"
        says = json.loads(sc(f"receipt verify-document {check} --json {name}.issued"))
        made.append({"name": name, "options": check, "receipt": receipt, "issued": says})
    return {
        "receipts": made,
        "log": json_lines(sc("receipt verify-log --key office.pub issued.log")),
        "replicas": [
            {"name": "west", "key": "office.pub", "tells_time": True},
            {"name": "east", "key": "branch.pub", "tells_time": False},
        ],
        "now": sc.now(),
    }
