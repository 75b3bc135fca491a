"""The Python library."""

import array
import os
import re
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import groups
from bindings import PYTHON_PLACE, py
from program import HUNG, ROOT, payloads, sigcast
from receipts import TOKEN, Server, secret_file

KEY = py.SecretKey.generate()
START = datetime(2030, 1, 1, microsecond=123456, tzinfo=UTC)


def run_python(*arguments):
    env = {**os.environ, "PYTHONPATH": PYTHON_PLACE.name, "MYPYPATH": PYTHON_PLACE.name}
    done = subprocess.run(
        [sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=HUNG
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def delivered(verdicts):
    return [verdict.payload for verdict in verdicts if verdict]


def test_the_stubs_describe_the_module():
    assert "no issues" in run_python("-m", "mypy.stubtest", "sigcast")


def test_the_page_s_examples_run():
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.S
    )
    assert len(blocks) >= 4
    run_python("-c", "\n".join(blocks))


def test_any_buffer_is_taken_as_its_bytes():
    buffers = [
        b"bytes",
        bytearray(b"array"),
        memoryview(b"a view")[2:],
        memoryview(b"s-t-r-i-d-e")[::2],
        array.array("d", [1.5, 2.5]),
        memoryview(bytes(range(6))).cast("B", (2, 3)),
        b"",
    ]
    packets = py.Signer(KEY).sign(iter(buffers))
    verdicts = py.Verifier([KEY.public_key]).verify(map(bytearray, packets))
    assert delivered(verdicts) == [bytes(buffer) for buffer in buffers]
    for wrong, why in [
        (b"one", "takes a batch"),
        (memoryview(b"one"), "takes a batch"),
        (["text"], "bytes-like"),
    ]:
        with pytest.raises(TypeError, match=why):
            py.Signer(KEY).sign(wrong)


def test_a_buffer_that_changes_after_it_was_given_changes_no_payload():
    packet = bytearray(py.Signer(KEY).sign([b"genuine"])[0])

    def batch():
        yield packet
        packet[-1] ^= 1

    assert delivered(py.Verifier([KEY.public_key]).verify(batch())) == [b"genuine"]


def test_other_threads_run_while_it_works():
    work, signer, seen, state = [b"x"] * 5000, py.Signer(KEY, block=1), [], ["before"]
    verifier, go = py.Verifier([KEY.public_key], max_age=None), threading.Semaphore(0)

    def watch():
        for _ in range(2):
            go.acquire()
            seen.append(state[0])

    # With this, only a call that releases the GIL lets the other thread in.
    interval, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        for state[0], call in [("signing", signer.sign), ("verifying", verifier.verify)]:
            go.release()
            work = call(work)
        state[0] = "after"
        watcher.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == ["signing", "verifying"]


def test_threads_share_a_verifier_and_each_payload_is_delivered_once():
    sent, got, verifier = payloads(2000, 50), [], py.Verifier([KEY.public_key], max_age=None)
    packets = py.Signer(KEY).sign(sent)

    def work():
        for at in range(0, len(packets), 50):
            got.extend(delivered(verifier.verify(packets[at : at + 50])))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(got) == sent and verifier.report()["duplicate"] == 6000


def test_verdicts_say_what_became_of_each():
    one, two, _, four = py.Signer(KEY, "a").sign([b"1", b"2", b"3", b"4"], now=START)
    verifier = py.Verifier([KEY.public_key], "a")
    arrived = [one, one, two[:-1] + b"X", b"junk", four]
    verdicts = verifier.verify(arrived, sender=("::1", 5, 0, 0), now=START)
    assert [v.outcome for v in verdicts] == [
        "delivered",
        "duplicate",
        "bad_signature",
        "unsigned",
        "delivered",
    ]
    assert [(v.number, v.payload, v.sequence, bool(v)) for v in verdicts[2::2]] == [
        (2, None, None, False),
        (4, b"4", 3, True),
    ]
    assert (verdicts[0].signed_at, verdicts[0].key_id) == (START, KEY.public_key.id)
    assert (
        verifier.verify([two], sender=("127.0.0.1", 5), now=START + timedelta(seconds=11))[
            0
        ].outcome
        == "stale"
    )
    report = verifier.report()
    assert (report["received"], report["lost"], report["rejected"]["stale"]) == (6, 2, 1)

    restarted = py.Verifier([KEY.public_key], "a")
    restarted.raise_floor(KEY.public_key, verdicts[0].signed_at)
    assert restarted.verify([one], now=START)[0].outcome == "stale"
    restarted.set_keys([py.SecretKey.generate().public_key])
    assert not any(restarted.verify(py.Signer(KEY, "a").sign([b"5"])))


def test_push_keeps_a_block_open_for_its_delay():
    signer, soon = py.Signer(KEY, delay=0.5), START + timedelta(seconds=0.25)
    assert (signer.timeout(), len(signer.push([b"at once"], now=START))) == (None, 1)
    assert (signer.push([b"a", b"b"], now=soon), signer.timeout(now=soon)) == ([], 0.25)
    assert len(signer.push([], now=START + timedelta(seconds=0.5))) == 2


def test_a_detached_flow_waits_for_its_manifest():
    sent, verifier = payloads(10, 1472), py.Verifier([KEY.public_key], detached=True)
    shards = py.Signer(KEY, redundancy=0.2).sign(sent)
    assert {v.outcome for v in verifier.verify([*sent[:5], b"forged"])} == {"waiting"}
    assert delivered(verifier.manifests(shards[1:]) + verifier.verify(sent[5:])) == sent
    assert [(v.number, v.outcome) for v in verifier.finish()] == [(5, "unverifiable")]


def test_a_forward_secure_key_moves_on_and_ends():
    key = py.ForwardKey.generate(period=60, lifetime=300, now=START)
    later = START + timedelta(seconds=130)
    assert (key.advance(now=START), key.advance(now=later)) == (False, True)
    key = py.ForwardKey.parse(key.to_pem())
    wire = py.Signer(key.signing_key).sign([b"one"], last=True, now=later)
    assert delivered(py.Verifier([key.public_key]).verify(wire[::-1], now=later)) == [b"one"]
    key.advance(now=START + timedelta(hours=1))
    with pytest.raises(py.Expired):
        py.Signer(key.signing_key).sign([b"two"], now=later)


@pytest.mark.parametrize(
    "call, kind, why",
    [
        (lambda: py.SecretKey.generate("des"), "BadValue", "there are ed25519, p256"),
        (lambda: py.SecretKey.parse(KEY.public_key.to_pem()), "BadKey", "public"),
        (lambda: py.SecretKey.parse(KEY.to_pem("right"), "wrong"), "BadPassphrase", "is wrong"),
        (lambda: py.CommandPublicKey.parse(KEY.public_key.to_pem()), "BadKey", "for commands"),
        (lambda: py.CommandSecretKey.generate("[[field]]"), "BadValue", "line 1"),
        (
            lambda: py.CommandSecretKey.generate('[[field]]\nname = "f"\nrange = [49.5, 50.5]'),
            "BadValue",
            "count in a smaller unit",
        ),
        (lambda: py.Signer(KEY, node_bytes=8), "BadValue", "node_bytes"),
        (lambda: py.Signer(KEY).sign([bytes(2**20 + 1)]), "BadValue", "1 MiB"),
        (lambda: py.Verifier([]), "BadValue", "one key"),
        (lambda: py.Verifier([KEY.public_key], max_age=-1), "BadValue", "seconds"),
        (lambda: py.Verifier([KEY.public_key]).manifests([]), "BadValue", "detached=True"),
        (lambda: py.Request(sha256=b"short"), "BadValue", "32 bytes"),
        (lambda: py.Receipt.parse("junk"), "Rejected", "no sigcast receipt"),
    ],
)
def test_exceptions_say_why(call, kind, why):
    with pytest.raises(getattr(py, kind), match=why):
        call()


def test_a_batch_that_an_old_key_refused_can_be_given_again():
    key, later = (
        py.ForwardKey.generate(period=1, lifetime=60, now=START),
        START + timedelta(seconds=3),
    )
    signer = py.Signer(key.signing_key, block=2, delay=None)
    wire = signer.push([b"a"], now=START)
    with pytest.raises(py.Expired):
        signer.push([b"b", b"c"], now=later)
    with pytest.raises(py.BadValue, match="max_jump"):
        key.advance(now=START + timedelta(days=8))
    key.advance(now=later)
    wire += signer.sign([b"b", b"c"], now=later)
    assert delivered(py.Verifier([key.public_key]).verify(wire, now=later)) == [b"a", b"b", b"c"]


def test_the_child_of_a_fork_does_not_wait_for_a_thread_that_is_gone():
    script = """if True:
        import os, sigcast, sys, threading
        signer, batch = sigcast.Signer(sigcast.SecretKey.generate(), block=1), [b""] * 50_000
        sys.setswitchinterval(1000)
        threading.Thread(target=signer.sign, args=[batch]).start()
        threading.Event().wait(0.05)
        if os.fork():
            os.wait()
        else:
            try:
                signer.sign([b"x"])
            except sigcast.BadValue as error:
                print(error, flush=True)
            os._exit(0)
    """
    assert "forked" in run_python("-c", script)


def test_public_keys_compare_by_value():
    again = py.PublicKey.parse(KEY.public_key.to_pem())
    assert len({KEY.public_key, again, py.SecretKey.generate().public_key}) == 2


def test_no_secret_is_printed():
    assert repr(KEY) == f"<SecretKey(ed25519 {KEY.public_key.id[:8].hex()})>"


def test_the_program_s_evidence_verifies():
    sigcast("sign --key k.key --stream news lines:- signed.pcap", input=b"one\ntwo\n")
    sigcast("evidence export --key k.pub --stream news signed.pcap --frame 2 proof")
    key, proof = py.PublicKey.parse(Path("k.pub").read_text()), Path("proof").read_bytes()
    assert key.verify_evidence(proof)[::2] == ("news", b"two")
    with pytest.raises(py.Rejected) as refusal:
        key.verify_evidence(proof[:-1] + b"X")
    assert refusal.value.reason == "bad_signature"


def test_the_program_and_the_library_continue_each_other_s_logs():
    key = py.SecretKey.parse(Path("k.key").read_text())
    Path("app.log").write_bytes(b"one\n")
    sigcast("log sign --key k.key app.log")
    *_, last = segments = sorted(Path("app.log.sigcast").glob("*.sig"))
    signatures = b"".join(path.read_bytes() for path in segments)
    signer = py.LogSigner(key, "app.log", signatures)
    assert signer.lines == 1
    more = signer.sign(b"tw") + signer.sign(b"o\n")
    last.write_bytes(last.read_bytes() + more)
    Path("app.log").write_bytes(b"one\ntwo\n")
    assert "2 lines verified" in sigcast("log verify --key k.pub app.log").stderr
    sigcast("log export --key k.pub app.log --line 2 out")
    assert py.LogEvidence.parse(Path("out").read_bytes()).verify(key.public_key)[3] == b"two\n"

    verifier = py.LogVerifier([key.public_key], heads=[signer.head])
    report = verifier.verify(signatures, [b"one\n"])
    assert not report and [each.verdict for each in report.findings] == ["cut", "late"]
    with pytest.raises(py.Rejected, match=f"keep the first {len(signatures)} bytes"):
        py.LogSigner(key, "app.log", signatures + more[:-1])


def test_a_group_admits_opens_and_revokes():
    issuer, update, trustees = py.GroupIssuer.create(threshold=2, trustees=3)
    group, sent = py.Group.parse(update), groups.packets()
    members, requests = zip(*(py.GroupMember.apply(group, name) for name in "ab"), strict=True)
    names = {}
    for member, request in zip(members, requests, strict=True):
        name, credential, reply = py.GroupIssuer.parse(issuer.to_pem()).admit(group, request)
        member.finish(reply)
        names[credential] = name

    signer, verifier = py.GroupSigner(members[1], block=8), py.GroupVerifier([group])
    assert signer.refill(3) == 3
    with pytest.raises(py.BadValue):
        signer.sign([sent[1], b"no IP packet"])
    signed = signer.sign(sent)
    verdicts = verifier.verify([signed[0][:30] + b"X" + signed[0][31:], *signed, signed[1]])
    assert [v.packet for v in verdicts] == [None, *sent, None]
    assert (verdicts[0].outcome, verdicts[-1].outcome) == ("bad_signature", "duplicate")

    evidence = verdicts[1].evidence
    shares = [trustee.share(group, evidence, "case") for trustee in trustees[1:]]
    assert names[group.open(evidence, "case", shares)] == "b"
    with pytest.raises(py.BadKey, match="trustee 2"):
        group.open(evidence, "another case", shares)

    update, credentials = issuer.revoke(update, requests[:1])
    later = datetime.now(UTC) + timedelta(seconds=2)
    verifier.set_groups([py.Group.parse(update)])
    members[0].update(update)
    with pytest.raises(py.Expired, match="revoked"):
        members[1].update(update)
    packets = py.GroupSigner(members[0]).sign(sent[:1], now=later) + signer.sign(
        sent[:1], now=later
    )
    assert (list(map(bool, verifier.verify(packets, now=later))), len(credentials)) == (
        [True, False],
        1,
    )


def test_a_long_message_makes_several_packets_and_the_docs_lead_with_it():
    assert len(py.Signer(KEY).sign([bytes(1381)])) == 2
    assert "packets" in py.Signer.sign.__doc__.split(".")[0]


def test_two_backlogs_verify_in_any_order_with_no_limit_on_age():
    early = py.Signer(KEY).sign([b"early"], now=START)
    signer, verifier = py.Signer(KEY, block=1), py.Verifier([KEY.public_key], max_age=None)
    late = signer.sign(payloads(68_000, 4), now=START + timedelta(days=1))
    assert len(delivered(verifier.verify(late + early))) == 68_001


def test_the_addresses_of_one_ipv6_host_share_a_budget():
    # A key that has verified nothing has no table, so each check costs the same everywhere.
    key = py.SecretKey.generate()
    forged = [
        packet[:-1] + bytes([packet[-1] ^ 1])
        for packet in py.Signer(key, block=1).sign(payloads(2000, 8), now=START)
    ]

    def checked(address_of):
        verifier = py.Verifier([key.public_key])
        verdicts = [
            verifier.verify([packet], sender=(address_of(n), 5000), now=START)[0]
            for n, packet in enumerate(forged)
        ]
        return sum(verdict.outcome == "bad_signature" for verdict in verdicts)

    assert checked(lambda n: f"2001:db8::{n:x}") == checked(lambda _: "2001:db8::1")
    assert checked(lambda n: f"2001:db8:{n:x}::1") > checked(lambda _: "2001:db8::1")


def test_a_timedelta_is_taken_for_seconds():
    packets = py.Signer(KEY).sign([b"one"], now=START)
    for seconds, expected in [(59, [b"one"]), (61, [])]:
        verifier = py.Verifier([KEY.public_key], max_age=timedelta(minutes=1))
        now = START + timedelta(seconds=seconds)
        assert delivered(verifier.verify(packets, now=now)) == expected


def test_an_issued_document_is_parsed_as_its_receipt():
    secret_file("app", TOKEN)
    path = f"/v1/documents?nonce={'07' * 32}"
    issued = Server("--document-token-file app").ask("POST", path, b"a\nticket", TOKEN)[1]
    assert py.Receipt.parse(issued).nonce == b"\x07" * 32


def test_receipts_that_are_verified_together_each_get_their_own_verdict():
    requests = [py.Request(bytes([n])) for n in range(6)]
    lines = [str(receipt) for receipt in py.ReceiptIssuer(KEY).sign(requests, first_number=1)]
    forged = lines[1][:-20] + ("B" if lines[1][-20] == "A" else "A") + lines[1][-19:]
    given = [lines[0], forged, lines[3], "junk", lines[4][:40], f"{lines[5]}\r\n".encode()]
    verdicts = py.Receipt.verify_all(KEY.public_key, given, requests)
    refusals = ["bad_signature", "other_document", "unsigned", "malformed"]
    assert [verdict.outcome for verdict in verdicts] == ["delivered", *refusals, "delivered"]
    assert [verdict.receipt.number for verdict in verdicts if verdict] == [1, 6]
    assert all(verdict.receipt is None for verdict in verdicts[1:5])
    with pytest.raises(py.BadValue, match="one request for each"):
        py.Receipt.verify_all(KEY.public_key, lines, requests[1:])
