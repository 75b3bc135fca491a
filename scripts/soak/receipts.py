"""Two receipt servers with numbers and logs, of which one is restarted, and their clients."""

import hashlib
import json
import re
import socket
import subprocess
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from signal import SIGKILL, SIGTERM, Signals

from .ledger import IN_FLIGHT
from .outcome import Outcome
from .service import HOST, Service
from .setting import PATIENCE, Setting

TICK = 0.4
CLIENTS = 4
MOST_SKIPPED = 100_000


@dataclass
class Request:
    nonce: str
    sha256: str
    # What must follow the line of proof.
    document: bytes
    run: int
    receipt: bytes | None = None
    is_cut_off: bool = False


class Server:
    def __init__(self, setting: Setting, outcome: Outcome, name: str, token: str) -> None:
        self.setting, self.outcome, self.token = setting, outcome, token
        self.log = setting.place / f"{name}.issued"
        self.service = Service(
            setting,
            f"{name} server",
            f"receipt serve --key office.key --http {HOST}:0 --document-token-file token"
            f" --numbers {name}.numbers --issue-log {self.log.name}",
        )
        self.requests: dict[str, Request] = {}
        self.crashed_runs: set[int] = set()
        self.torn_lines: set[int] = set()
        self.connect()

    def connection(self) -> HTTPConnection:
        return HTTPConnection(*self.service.addresses[0], timeout=PATIENCE)

    def connect(self) -> None:
        self.clients, self.answered = [self.connection() for _ in range(CLIENTS)], 0

    def ask(self, client: HTTPConnection) -> Request:
        rng = self.setting.rng
        nonce, document = rng.randbytes(32).hex(), rng.randbytes(rng.randint(1, 2000))
        sha256 = hashlib.sha256(document).hexdigest()
        if rng.random() < 0.2:
            headers = {"Authorization": f"Bearer {self.token}"}
            client.request("POST", f"/v1/documents?nonce={nonce}", document, headers)
        else:
            document = b""
            client.request("POST", "/v1/receipts", json.dumps({"sha256": sha256, "nonce": nonce}))
        self.requests[nonce] = Request(nonce, sha256, document, self.service.runs)
        return self.requests[nonce]

    def round(self, how: Signals | None = None) -> None:
        """All clients ask at once, and the signal comes before they read their answers."""
        self.service.must_run()
        asked = [(client, self.ask(client)) for client in self.clients]
        status = self.service.stop(how) if how else None
        for client, request in asked:
            try:
                reply = client.getresponse()
                code, body = reply.status, reply.read()
            except (OSError, HTTPException) as error:
                code, body = 0, repr(error).encode()
            line, _, document = body.partition(b"\n")
            if code == 200 and document == request.document:
                request.receipt = line
                self.answered += 1
            elif how == SIGKILL and code == 0:
                request.is_cut_off = True
                self.outcome.counts[IN_FLIGHT] += 1
            elif how == SIGTERM and code in (0, 503):
                # The audit finds it in the log if the server had taken it after all.
                self.outcome.counts["excused: not yet taken at a SIGTERM"] += 1
            else:
                self.outcome.fault("not answered", f"{self.service}: {code}, {body[:200]!r}")
            if how or code != 200 or self.setting.rng.random() < 0.1:
                client.close()
        if how == SIGKILL:
            self.crashed_runs.add(self.service.runs)
            if (log := self.log.read_bytes()) and not log.endswith(b"\n"):
                self.torn_lines.add(log.count(b"\n") + 1)
        elif how:
            issued = re.findall(r"issued (\S+) receipts? and (\S+) doc", self.service.said())[0]
            total = sum(int(count.replace(",", "")) for count in issued)
            self.outcome.expect(self.service, "count of issued", total, self.answered)
            self.outcome.expect(self.service, "exit status", status, 0)
            self.outcome.counts["reports checked"] += 1

    def pester(self) -> None:
        rng, client = self.setting.rng, self.connection()
        self.outcome.counts["link: junk"] += 1
        if rng.random() < 0.5:
            half = b"POST /v1/receipts HTTP/1.1\r\nHost: soak\r\nContent-Length: 150\r\n\r\n{"
            with socket.create_connection(self.service.addresses[0], PATIENCE) as rude:
                rude.sendall(rng.choice([half, rng.randbytes(200)]))
            return
        path = rng.choice(["/v1/receipts", f"/v1/documents?nonce={rng.randbytes(32).hex()}"])
        client.request("POST", path, rng.randbytes(100), {"Authorization": f"Bearer {'0' * 32}"})
        if not 400 <= (code := client.getresponse().status) < 500:
            self.outcome.fault("junk was not refused", f"{self.service}: {code} for {path}")
        client.close()

    def audit(self) -> None:
        """Each answer must be, byte for byte, a line of the log that verifies for its request."""
        command = [self.setting.program, "receipt", "verify-log", "--key", "office.pub"]
        command.append(self.log.name)
        done = subprocess.run(
            command, cwd=self.setting.place, capture_output=True, timeout=30 * PATIENCE
        )
        name, fault = self.service.name, self.outcome.fault
        verdicts = {entry["line"]: entry for entry in map(json.loads, done.stdout.splitlines())}
        last, last_run = 0, 1
        for at, line in enumerate(self.log.read_bytes().splitlines(), 1):
            entry = verdicts.get(at, {})
            if not entry.get("verified"):
                if at in self.torn_lines:
                    self.outcome.counts["excused: log line cut by a SIGKILL"] += 1
                else:
                    fault("a receipt does not verify", f"{name}, line {at}")
                continue
            request = self.requests.pop(entry["nonce"], None)
            if not request or request.sha256 != entry["sha256"]:
                fault("issued unasked or twice", f"{name}, line {at}")
                continue
            if request.receipt == line.split(b" ")[0]:
                self.outcome.counts["receipts answered, logged and verified"] += 1
            elif not request.is_cut_off:
                fault("logged but not so answered", f"{name}, line {at}")
            if (entry["type"] == "receipt") == bool(request.document):
                fault("of the wrong kind", f"{name}, line {at}")
            crashes = len(self.crashed_runs.intersection(range(last_run, request.run)))
            if not 0 <= entry["number"] - last - 1 <= crashes * MOST_SKIPPED:
                fault("a number repeats or is skipped", f"{name}: {entry['number']} after {last}")
            last, last_run = entry["number"], request.run
        for request in self.requests.values():
            if request.receipt:
                fault("answered but not logged", f"{name}, nonce {request.nonce}")
        if not self.torn_lines:
            self.outcome.expect(self.service, "status of verify-log", done.returncode, 0)


class Office:
    def __init__(self, setting: Setting, outcome: Outcome) -> None:
        self.setting, self.outcome = setting, outcome
        setting.make_keys(["keygen office"])
        token = setting.rng.randbytes(16).hex()
        (setting.place / "token").touch(0o600)
        (setting.place / "token").write_text(token)
        self.servers = [Server(setting, outcome, name, token) for name in ("steady", "restless")]

    def run(self) -> None:
        steady, restless = self.servers
        for elapsed, _, how in self.setting.ticks(["server"], TICK):
            for server in self.servers:
                server.round()
                server.pester()
            if how:
                restless.round(how)
                restless.service.start()
                restless.connect()
                self.outcome.counts[f"restarts by {how.name}"] += 1
            self.outcome.sample(elapsed, [steady.service])
        for server in self.servers:
            server.round(SIGTERM)
            server.audit()
        self.outcome.judge_memory()
