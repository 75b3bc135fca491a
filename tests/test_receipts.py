"""Receipts and issued documents, as their users get and check them."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import re
import resource
import subprocess
import threading
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from namespaces import isolated
from program import HUNG, ROOT, SIGCAST, need, refusal, sigcast, tool, wait_until
from receipts import TOKEN, Request, Server, burst, public, secret_file
from reference import receipt
from scripts.brokers import free_port

NONCE = "ab" * 32


def get(server, files, status=0):
    return sigcast(f"receipt get --key k.pub --server {server} {files}", status=status).stderr


def verdict(arguments, status=0, command="verify"):
    done = sigcast(f"receipt {command} --key k.pub --json {arguments}", status=status)
    return json.loads(done.stdout)


def issue(server, document, token=TOKEN):
    return server.ask("POST", f"/v1/documents?nonce={NONCE}", document, token)[:2]


def test_many_files_get_receipts_that_verify_offline():
    server, names = Server(), [f"file {n}" for n in range(200)]
    for n, name in enumerate(names):
        Path(name).write_bytes(os.urandom(n * n * 5))
    before = time.time()
    said = sigcast(f"receipt get --key k.pub --server {server.http}/", *names).stderr
    assert "got 200 receipts" in said and server.metric("receipts_total") == 200
    server.stop()
    for name in names:
        digest = hashlib.sha256(Path(name).read_bytes()).digest()
        proved = receipt.verify(Path(f"{name}.receipt").read_bytes(), public(), 1, digest, None)
        assert before <= proved.time / 1e6 <= time.time() and proved.number is None
    Path("file 150").write_text("changed")
    together = sigcast("receipt verify --key k.pub --json", *names, status=1).stdout.splitlines()
    assert [(one["file"], one["verified"]) for one in map(json.loads, together)] == [
        (name, name != "file 150") for name in names
    ]
    assert verdict("'file 7'")["sha256"] == hashlib.sha256(Path("file 7").read_bytes()).hexdigest()
    assert verdict("'file 7' 'file 8.receipt'", 1)["reason"] == "other_document"
    assert verdict(f"--nonce {NONCE} 'file 7'", 1)["reason"] == "other_nonce"
    assert verdict("k.key k.pub", 1)["reason"] == "unsigned"
    assert json.loads(sigcast("inspect --json 'file 7.receipt'").stdout)["verified"] is False
    assert "cannot read" in refusal("receipt verify --key k.pub k.pub")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_receipt_may_be_saved_or_wrapped_in_any_way(encoding):
    Path("f").write_text("x")
    get(Server().http, "f")
    lines = re.findall(".{1,70}", Path("f.receipt").read_text())
    Path("f.receipt").write_text("\n " + " \n".join(lines), encoding, newline="\r\n")
    assert verdict("f")["verified"]


def test_an_earlier_receipt_is_never_lost_by_accident():
    server = Server()
    Path("f").write_text("first")
    get(server.http, "f")
    first = Path("f.receipt").read_text()
    assert "got 0 receipts; 1 had a valid one" in get(server.http, "f ./f f.receipt")
    Path("f").write_text("second")
    assert "--force" in get(server.http, "f", status=2)
    assert Path("f.receipt").read_text() == first
    assert "cannot read absent" in get(server.http, "--force absent f", status=2)
    assert verdict("f")["verified"]
    piped = sigcast(f"receipt get --key k.pub --server {server.http} -", input=b"second").stdout
    Path("piped").write_bytes(piped)
    sigcast("receipt verify --key k.pub - piped", input=b"second")


def test_the_manual_s_commands_work():
    need("curl", "openssl")
    blocks = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/reference/receipts.md").read_text(), re.DOTALL
    )
    port, script = free_port(), "\n".join(blocks[1:3])
    serve = re.search(r"sigcast receipt serve --key office.key (.*)", script)
    script = script.replace(serve[0], "").replace("8420", str(port)).replace("office", "k")
    make_token = re.search(r"openssl rand.*", script)[0]
    subprocess.run(["sh", "-ec", make_token], check=True)
    Server(serve[1], http=port)
    Path("bid.pdf").write_text("bid")
    Path("ticket.txt").write_text("seat 12\r\n")
    environment = os.environ | {
        "PATH": f"{Path(SIGCAST).parent}:{os.environ['PATH']}",
        "no_proxy": "*",
    }
    subprocess.run(
        ["sh", "-ec", script.replace(make_token, "")], check=True, env=environment, timeout=HUNG
    )
    assert Path("ticket.out").read_bytes() == b"seat 12\r\n"


@pytest.mark.parametrize(
    ("scheme", "options", "largest"),
    [
        ("ed25519", "", 40),
        ("p256", "--degree 5", 40),
        ("rsa --bits 2048", "--batching simple", 40),
        ("ml-dsa", "", 40),
        ("effs --bits 2048", "--batching none", 1),
    ],
)
def test_all_who_wait_share_one_signature(scheme, options, largest):
    sigcast(f"keygen s --scheme {scheme}")
    server, key = Server(options, key="s.key"), public("s")
    proved = [request.check(body, key) for request, _, body, _ in burst(server, 40)]
    assert {one.count for one in proved} == {largest}
    assert server.metric("signatures_total") == 40 / largest


def test_documents_need_their_own_token_and_no_receipt_passes_for_one():
    assert issue(Server(), b"x")[0] == 403
    secret_file("clients", "# our clients\r\n\r\n  some-client-s-own-token \r\n")
    secret_file("app", TOKEN)
    server = Server("--token-file clients --document-token-file app")
    assert [server.receipt(token)[0] for token in (None, TOKEN, "some-client-s-own-token")] == [
        401,
        401,
        200,
    ]
    assert [issue(server, b"x", token)[0] for token in (None, "some-client-s-own-token")] == [
        401,
        401,
    ]
    for document in (b"", b"\n\r\n\0 ticket", os.urandom(1 << 20)):
        status, signed = issue(server, document)
        assert receipt.verify_document(signed, public(), bytes.fromhex(NONCE)) == document
        Path("signed").write_bytes(signed)
        assert sigcast("receipt verify-document --key k.pub signed -").stdout == document
        Path("signed").write_bytes(signed + b"\n")
        assert verdict("signed out", 1, "verify-document")["reason"] == "other_document"
        assert not Path("out").exists()

    Path("ticket").write_text("seat 1")
    assert "--token-file" in get(server.http, "ticket", status=2)
    get(server.http, "--token-file clients ticket")
    Path("forged").write_bytes(Path("ticket.receipt").read_bytes() + b"seat 1")
    for attempt in ("forged", "ticket.receipt"):
        assert not verdict(attempt, 1, "verify-document")["verified"]
    Path("signed").write_bytes(issue(server, b"seat 1")[1])
    assert verdict("ticket signed", 1)["reason"] == "other_kind"

    secret_file("app", "a-token-for-the-new-year")
    server.reload()
    assert [issue(server, b"x", token)[0] for token in (TOKEN, "a-token-for-the-new-year")] == [
        401,
        200,
    ]
    secret_file("app", "short")
    assert "line 1" in refusal("receipt serve --key k.key --http 0 --document-token-file app")
    assert TOKEN not in server.log


def listed(log, status=0):
    done = sigcast(f"receipt verify-log --key k.pub {log}", status=status)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_numbers_never_repeat_and_the_log_holds_all_that_was_answered():
    secret_file("app", TOKEN)
    options = "--numbers numbers --issue-log log --document-token-file app"
    server = Server(options)
    assert [server.receipt()[1].number for _ in range(3)] == [1, 2, 3]
    assert issue(server, b"a ticket\n")[0] == issue(server, b"")[0] == 200
    assert "another server" in refusal("receipt serve --key k.key --http 0 --numbers numbers")
    assert "another server" in refusal("receipt serve --key k.key --http 0 --issue-log log")
    server.stop()

    server = Server(options)
    answered = [body for _, _, body, _ in burst(server, 30)]
    server.kill()
    assert set(answered) <= set(Path("log").read_bytes().splitlines(keepends=True))
    with open("log", "ab") as log:
        log.write(answered[0][:50])
    server = Server(options)
    after_crash = server.receipt()[1].number
    assert [entry["number"] for entry in listed("log")] == [*range(1, 36), after_crash]
    assert [entry["type"] for entry in listed("log")][2:5] == ["receipt", "document", "document"]

    os.rename("log", "old")
    assert server.receipt()[1].number == listed("log")[0]["number"] == after_crash + 1
    tool("gzip -k old")
    assert listed("old.gz") == listed("old")
    old = Path("old").read_text()
    Path("old").write_text(old.replace(" YSB0aWNrZXQK", " YSB0aWNrZXQL"))
    assert [entry["line"] for entry in listed("old", 1) if not entry["verified"]] == [4]
    Path("old").write_text(old + old)
    listed("old", 1)

    server.stop()
    Path("log").write_text(Path("log").read_text().strip())
    os.rename("numbers", "elsewhere")
    assert "would give again" in refusal(f"receipt serve --key k.key --http 0 {options}")
    assert len(listed("log")) == 1 and Path("log").read_text().endswith("\n")


def test_each_line_of_a_long_log_gets_its_own_verdict():
    server = Server("--issue-log log")
    burst(server, 50)
    server.stop()
    lines = Path("log").read_text().splitlines() * 100
    forged = range(7, len(lines), 97)
    for at in forged:
        # By turns in the leaf and in the signature.
        line, place = lines[at], 60 if at % 2 else -20
        lines[at] = line[:place] + ("B" if line[place] == "A" else "A") + line[place + 1 :]
    Path("long").write_text("\n".join(["", *lines, ""]))
    entries = listed("long", 1)
    assert [entry["line"] for entry in entries] == list(range(2, len(lines) + 2))
    assert [at for at, entry in enumerate(entries) if not entry["verified"]] == list(forged)
    assert list(entries[0])[:3] == ["type", "verified", "signed_at"]
    with open("long", "a") as log:
        log.write("x" * (4 << 20))
    assert listed("long", 2) == entries


def test_unusable_state_or_a_file_of_another_kind_stops_the_start():
    Path("numbers").write_text("")
    Path("notes").write_text("my notes")
    Path("image").write_bytes(bytes(512) + b"data")
    for options, reason in [
        ("--numbers numbers", "no usable file of numbers"),
        ("--issue-log notes", "holds something else"),
        ("--issue-log image", "holds something else"),
        ("--issue-log /dev/null", "no regular file"),
        ("--issue-log k.key", "k.key"),
        ("--batching none --degree 3", "--batching tree"),
    ]:
        assert reason in refusal(f"receipt serve --key k.key --http 0 {options}")
    assert Path("notes").read_text() == "my notes"


def test_a_log_that_cannot_be_written_lets_no_receipt_out():
    # Python ignores SIGXFSZ, and so then does the server.
    server = Server("--issue-log log", restore_signals=False)
    assert all(server.receipt()[0] == 200 for _ in range(10))
    full = os.path.getsize("log") + 100
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (full, full))
    assert server.receipt()[0] == 503
    server.wait(status=2)
    assert "cannot write the log" in server.log


def test_a_failed_handshake_names_its_likely_cause():
    tool(
        "openssl req -x509 -newkey rsa:2048 -noenc -keyout tls.key -subj /CN=s -out tls.pem "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:TRUE"
    )
    secure, plain = Server("--tls-cert tls.pem --tls-key tls.key"), Server()
    Path("f").write_text("x")
    get = "receipt get --key k.pub --retries 0 f --server"
    assert "CA:FALSE" in refusal(f"{get} https://127.0.0.1:{secure.http_port} --ca tls.pem")
    assert "may speak https://" in refusal(f"{get} http://127.0.0.1:{secure.http_port}")
    assert "may speak http://" in refusal(f"{get} https://127.0.0.1:{plain.http_port}")


def test_https():
    tool("openssl req -x509 -newkey ed25519 -noenc -keyout ca.key -subj /CN=ca -out ca.pem")
    tool(
        "openssl req -x509 -newkey rsa:2048 -noenc -keyout tls.key -subj /CN=s -out tls.pem "
        "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 "
        "-addext basicConstraints=CA:FALSE"
    )
    server = Server("--tls-cert tls.pem --tls-key tls.key")
    Path("f").write_text("x")
    said = get(server.http, "f", status=2)
    assert "--ca" in said and "attempts" not in said
    get(server.http, "--ca ca.pem f")
    assert tool(f"curl -fsS --noproxy * --cacert ca.pem {server.http}/health") == b"ok\n"
    assert "no usable key" in refusal(
        "receipt serve --key k.key --http 0 --tls-cert tls.pem --tls-key k.key"
    )


@contextlib.contextmanager
def mock(answer):
    """A server that answers each request's body as told."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = answer(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_client_tries_again_and_writes_only_what_verifies():
    server = Server()
    Path("f").write_text("x")
    get(server.http, "f")
    earlier = Path("f.receipt").read_bytes()
    Path("f.receipt").unlink()
    other = server.ask("POST", "/v1/receipts", Request().body)[1]
    for reply, reason in [
        (earlier, "another nonce"),
        (other, "SHA-256 is"),
        (b"<html>", "no sigcast receipt"),
    ]:
        with mock(lambda _, reply=reply: (200, reply)) as url:
            assert reason in get(url, "f", status=1)
    assert "after 3 attempts" in get(f"127.0.0.1:{free_port()}", "--retries 2 f", status=2)
    assert "--server is a URL" in get(f"{server.http}x", "absent", status=2)
    assert not Path("f.receipt").exists()

    failures = [503, 502, 429]
    with mock(
        lambda body: (
            (failures.pop(), b"") if failures else server.ask("POST", "/v1/receipts", body)[:2]
        )
    ) as url:
        get(url, "f")
    assert verdict("f")["verified"] and not failures


def test_a_replica_signs_only_within_its_delegation_and_is_renewed_in_place():
    sigcast("receipt delegate --key k.key west --lifetime 2s")
    assert os.stat("west.key").st_mode & 0o777 == 0o600
    assert Path("k.key").read_text().splitlines()[1] not in Path("west.key").read_text()
    server = Server("--roughtime 0", key="west.key")
    ask_time = f"time --key k.pub --timeout 300ms 127.0.0.1:{server.port}"
    Path("f").write_text("x")
    get(server.http, "f")
    sigcast(ask_time)

    wait_until(lambda: server.ask("GET", "/health")[0] == 503)
    status, detail = server.receipt()
    assert status == 503 and "delegation" in detail
    assert "no answer" in refusal(ask_time)
    assert "ended at" in refusal("receipt serve --key west.key --http 0")
    assert verdict("f")["replica"] == "west"

    assert "--renew" in refusal("receipt delegate --key k.key west")
    assert "never replaced" in refusal("receipt delegate --key k.key k --renew")
    sigcast("keygen other")
    assert "not of this one" in refusal("receipt delegate --key other.key west --renew")
    assert "cannot delegate" in refusal("receipt delegate --key west.key east")
    assert "replica's key" in refusal("sign --key west.key lines:- lines:-")
    sigcast("receipt delegate --key k.key west.key --renew")
    assert json.loads(sigcast("inspect --json west.key").stdout)["replica"] == "west"
    server.reload()
    assert server.receipt()[1].replica == "west" and server.ask("GET", "/health")[0] == 200
    sigcast(ask_time)


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_genuine_receipt_that_is_not_dated_now_is_refused(hours):
    secret = load_pem_private_key(Path("k.key").read_bytes(), None)

    def misdated(body):
        nonce, digest = (bytes.fromhex(json.loads(body)[name]) for name in ("nonce", "sha256"))
        own = b"\x01" + bytes(42) + nonce + digest
        shared = public().id + int((time.time() + 3600 * hours) * 1e6).to_bytes(8, "big") + bytes(8)
        context = hashlib.sha256(b"sigcast/1/receipt-context\0" + shared).digest()
        root = hashlib.sha256(b"\0" + context + bytes(31) + own).digest()
        signature = secret.sign(b"sigcast/1/receipts\0" + context + root)
        return 200, b"sigcast-receipt:" + base64.b64encode(b"\x01" + own + shared + signature)

    Path("f").write_text("x")
    with mock(misdated) as url:
        assert "which is not now" in get(url, "f", status=1)
        assert not Path("f.receipt").exists()
        get(url, "--max-skew 2h f")


@isolated
def test_a_token_crosses_a_network_in_the_clear_only_if_that_is_trusted():
    tool("ip address add 10.0.0.1/24 dev switch")
    secret_file("tokens", TOKEN)
    Path("ticket").write_text("text")
    for option in ("--token-file", "--document-token-file"):
        told = refusal(f"receipt serve --key k.key --http 10.0.0.1:0 {option} tokens")
        assert "--tls-cert" in told and "--trusted-network" in told
    server = Server("--token-file tokens --trusted-network", http="10.0.0.1:0")
    assert "in the clear" in get(server.http, "--token-file tokens ticket", status=2)
    get(server.http, "--token-file tokens --trusted-network ticket")


def test_several_documents_several_keys_and_a_receipt_that_is_only_inspected():
    sigcast("keygen old")
    server = Server()
    for name in ("a.pdf", "b.pdf"):
        Path(name).write_text(name)
    sigcast(f"receipt get --key old.pub --key k.pub --server {server.http} a.pdf b.pdf")
    done = sigcast("receipt verify --key k.pub --json a.pdf b.pdf")
    assert [json.loads(line)["file"] for line in done.stdout.splitlines()] == ["a.pdf", "b.pdf"]
    Path("b.pdf").write_text("changed")
    assert "b.pdf" in sigcast("receipt verify --key k.pub a.pdf b.pdf", status=1).stderr
    shown = sigcast("inspect a.pdf.receipt").stdout
    assert b"false" not in shown and b"sigcast receipt verify" in shown


def test_a_token_file_has_comments_and_no_token_that_anyone_could_guess():
    secret_file("tokens", f"# customers\n{TOKEN} # acme\n")
    assert Server("--token-file tokens").receipt(TOKEN)[0] == 200
    secret_file("tokens", f"{TOKEN}\n{'-' * 40}\n")
    said = refusal("receipt serve --key k.key --http 0 --token-file tokens")
    assert "line 2: anyone could guess" in said
