"""Flows under a forward-secure key: announcements, seals, revocation, evidence and clocks."""

import json
import os
import random
import shutil
import signal
import time
from collections import defaultdict
from hashlib import sha256
from pathlib import Path

import pytest

import captures as c
from evolving import cargo, clock, keygen
from program import (
    ANY,
    ROOT,
    Service,
    Tap,
    payloads,
    refusal,
    send,
    sigcast,
    sign,
    verify,
    wait_until,
)
from receipts import Server
from reference import detached, evidence, flow, forward
from reference.forward import ForwardKey
from scripts.brokers import free_port

pytestmark = pytest.mark.load

SHORT = "--period 200ms --lifetime 2m"


def record(options=""):
    """What a live signer sends for 300 payloads, over at least four short periods."""
    tap, sent = Tap(), payloads(300, 200)
    signer = Service(f"sign --key k.key {options} {ANY} {tap.url}")
    for at in range(0, 300, 5):
        send(sent[at : at + 5], signer.port)
        wait_until(lambda n=at + 5: sum(not cargo(d) for d in tap.received) == n)
        time.sleep(0.013)
    signer.stop()
    return tap.close()


def judge(datagrams, options="", **more):
    c.write("in.pcap", datagrams)
    return verify(f"--seals seals.jsonl {options} in.pcap", **more)


def faults(report):
    counts = ((kind, *item) for kind in ("blocks", "seals") for item in report[kind].items())
    return {f"{kind} {name}": n for kind, name, n in counts if n and name != "sealed"}


def seals_in(datagrams):
    found = defaultdict(list)
    for datagram in datagrams:
        if cargo(datagram) == b"S":
            found[datagram[5:12]].append(datagram)
    return list(found.values())


@pytest.mark.parametrize(
    "options", ["", "--block 1", "--delay 0", "--delay 20ms", "--period-key inline", "--detached"]
)
def test_every_mode_crosses_periods_live_and_is_sealed(options):
    keygen(SHORT)
    player, sent, is_detached = Tap(), payloads(200, range(64, 1400)), options == "--detached"
    second = f"--detached {ANY}" * is_detached
    verifier = Service(f"verify --key k.pub {second} {ANY} {player.url}")
    if is_detached:
        options += f" udp://127.0.0.1:{verifier.wait_for_ports(2)[1]}"
    signer = Service(f"sign --key k.key {options} {ANY} {verifier.url}")
    for at in range(0, 200, 10):
        send(sent[at : at + 10], signer.port)
        # So that no period has more than five bursts, even if the signer stalls.
        player.wait_for(at + 10)
        time.sleep(0.04)
    assert player.wait_for(200) == sent
    signer.stop()
    report = verifier.stop()
    assert (report["sealed"], faults(report)) == (200, {}) and report["seals"]["sealed"] >= 4


@pytest.mark.parametrize(
    "options",
    [
        "--scheme p256 --seal-scheme ed25519 --lifetime 1d",
        "--scheme ml-dsa-65 --lifetime 1d",
        "--scheme rsa --bits 2048 --lifetime 4h",
        "--scheme effs --bits 2048 --lifetime 2h",
        "--seal-scheme ed25519",
    ],
)
def test_every_scheme_gives_evidence_that_the_reference_accepts(options):
    key, sent = keygen(f"--period 1h {options}"), payloads(20, 100)
    c.write("in.pcap", sent)
    sign("in.pcap --detached manifests.pcap out.pcap", env=clock("+1.5h"))
    assert verify("--detached manifests.pcap out.pcap")["sealed"] == 20
    sigcast("evidence export --key k.pub out.pcap --detached manifests.pcap --frame 3 proof")
    assert evidence.examine(Path("proof").read_bytes(), key) == (sent[2], True)


def test_the_reference_agrees_with_the_vectors():
    for vector in json.loads((ROOT / "docs/vectors/forward.json").read_text())["signed"]:
        key, message, signature = (
            bytes.fromhex(vector[name]) for name in ("public_key", "message", "signature")
        )
        key = ForwardKey.parse(key)
        assert key.verifies_at(vector["time"], message, signature)
        assert not key.verifies_at(vector["time"] - key.period, message, signature)


def test_announced_packets_are_no_longer_than_plain_ones():
    c.write("in.pcap", payloads(64, 1316))
    sign("in.pcap plain.pcap")
    keygen()
    sign("in.pcap forward.pcap")
    packets = [packet for packet in c.datagrams("forward.pcap") if not cargo(packet)]
    assert list(map(len, packets)) == list(map(len, c.datagrams("plain.pcap")))
    assert verify("forward.pcap back.pcap")["sealed"] == 64
    assert c.datagrams("back.pcap") == c.datagrams("in.pcap")
    assert judge(packets, status=1)["rejected"] == {"unverifiable": 64}


def test_a_late_joiner_gets_its_first_packet_with_the_next_announcement():
    keygen()
    link, player = Tap(), Tap()
    signer = Service(f"sign --key k.key {ANY} {link.url}")
    verifier = Service(f"verify --key k.pub {ANY} {player.url}")
    send([b"only"], signer.port)
    first, packet, repeat = link.wait_for(3)[:3]
    assert (cargo(first), cargo(packet), repeat) == (b"A", None, first)
    send([packet, repeat], verifier.port)
    assert player.wait_for(1) == [b"only"]


def test_seals_are_chained_and_survive_a_tenth_lost():
    key = keygen(SHORT)
    datagrams = record()
    seals = [
        detached.decode(detached.parse_shard(shard, b"S") for shard in shards)
        for shards in seals_in(datagrams)
    ]
    chain = [forward.verify_seal(seal, key).previous for seal in seals]
    assert chain == [bytes(32), *(sha256(seal).digest() for seal in seals[:-1])]

    # Every tenth, since a random tenth may be a half of some seal's shards.
    report = judge([datagram for n, datagram in enumerate(datagrams) if n % 10 != 3])
    assert report["sealed"] == report["delivered"] > 250
    assert set(faults(report)) <= {"blocks dropped"}


def test_dropped_and_reordered_blocks_and_seals_are_found():
    keygen(SHORT)
    datagrams = record("--block 1")
    packets, seals = [d for d in datagrams if not cargo(d)], seals_in(datagrams)
    announcements = [d for d in datagrams if cargo(d) == b"A"]
    assert faults(judge([d for d in datagrams if d != packets[7]])) == {"blocks dropped": 1}
    rows = [json.loads(line) for line in Path("seals.jsonl").read_text().splitlines()]
    assert [row["type"] for row in rows if row["standing"] == "dropped"] == ["block"]

    late = [d for d in datagrams if d != packets[7]] + [packets[7]]
    assert faults(judge(late)) == {"blocks reordered": 1}
    report = judge([d for d in datagrams if d not in seals[1]])
    assert faults(report)["seals dropped"] == 1 and report["unsealed"] > 0
    swapped = [shard for seal in [seals[1], seals[0], *seals[2:]] for shard in seal]
    assert faults(judge(announcements + packets + swapped)) == {"seals reordered": 1}


def test_a_block_from_a_copy_of_the_key_is_spliced():
    keygen()
    shutil.copy("k.key", "stolen.key")
    link = Tap()
    owner, thief = (Service(f"sign --key {k}.key {ANY} {link.url}") for k in ("k", "stolen"))
    for number, signer in enumerate((owner, thief, owner), 1):
        send([b"payload"], signer.port)
        wait_until(lambda n=number: sum(not cargo(d) for d in link.received) == n)
    thief.kill()
    owner.stop()
    report = judge(link.close(), status=1)
    assert (report["sealed"], faults(report)) == (2, {"blocks spliced": 1})


def test_revocation_refuses_its_period_on_and_nothing_earlier():
    keygen()
    for hour in range(3):
        sign(f"lines:- lines:{hour}", input=b"%d\n" % hour, env=clock(f"+{hour}.5h"))
    Path("all").write_text("".join(Path(str(hour)).read_text() for hour in range(3)))
    sigcast("revoke --key k.pub --from-period 1")
    report = verify("--revocation k.revoked lines:all lines:out", status=1)
    assert Path("out").read_text() == "0\n" and set(report["rejected"]) == {"outside_validity"}
    Path("k.revoked").write_text(Path("k.revoked").read_text()[:-9])
    assert "no usable revocation" in refusal("verify --key k.pub --revocation k.revoked lines:all")


def test_a_live_verifier_loads_revocations_on_sighup():
    keygen()
    os.mkdir("revoked")
    player = Tap()
    verifier = Service(f"verify --key k.pub --revocation revoked {ANY} {player.url}")
    signer = Service(f"sign --key k.key {ANY} {verifier.url}")
    send([b"before"], signer.port)
    player.wait_for(1)
    sigcast("revoke --key k.key --time now revoked/k")
    verifier.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in verifier.log)
    send([b"after"], signer.port)
    signer.stop()
    assert set(verifier.stop(status=1)["rejected"]) == {"outside_validity"}
    assert player.close() == [b"before"]


def test_evidence_has_its_period_and_a_seal_that_a_receipt_dates():
    sigcast("keygen notary")
    key, sent = keygen(), payloads(600, 3000)
    c.write("in.pcap", sent)
    sign("in.pcap out.pcap")
    sigcast("evidence export --key k.pub out.pcap --frame 900 proof --seal seal")
    file = Path("proof").read_bytes()
    payload, is_sealed = evidence.examine(file, key)
    assert payload in sent and is_sealed
    server = Server(key="notary.key")
    sigcast(f"receipt get --key notary.pub --server {server.http} seal k.pub")
    check = "evidence verify --key k.pub --json --receipt-key notary.pub --receipt"
    proved = json.loads(sigcast(f"{check} seal.receipt proof").stdout)
    assert (proved["period"], proved["sealed"]) == (0, True)
    assert proved["timestamped_at"] > proved["signed_at"]
    sigcast(f"{check} k.pub.receipt proof", status=1)
    for at in random.Random(1).sample(range(17, len(file)), 40):
        Path("altered").write_bytes(c.flip(file, at))
        sigcast("evidence verify --key k.pub altered", status=1)
        with pytest.raises(flow.Refused):
            evidence.examine(c.flip(file, at), key)
    sigcast("revoke --key k.pub --from-period 0")
    sigcast("evidence verify --key k.pub --revocation k.revoked proof", status=1)


def test_only_a_timely_receipt_answers_a_claim_of_theft_and_only_a_later_claim():
    sigcast("keygen notary")
    keygen("--period 1h --lifetime 30d --seal-scheme ed25519")
    sign("lines:- out.pcap", input=b"trade\n", env=clock("+5.5h"))
    frame = 1 + [cargo(datagram) for datagram in c.datagrams("out.pcap")].index(None)
    sigcast(f"evidence export --key k.pub out.pcap --frame {frame} proof --seal seal")
    for name, offset in [("early", "+1h"), ("timely", "+5.6h"), ("late", "+400d")]:
        server = Server(key="notary.key", env=clock(offset))
        sigcast(f"receipt get --key notary.pub --server {server.http} --max-skew none seal")
        server.stop()
        os.rename("seal.receipt", name)
    for name, period, offset in [
        ("before", 5, "+5.55h"),
        ("after", 0, "+500d"),
        ("other", 6, "+0"),
    ]:
        sigcast(f"revoke --key k.pub --from-period {period} {name}", env=clock(offset))
    undated = json.loads(Path("after").read_text()) | {"version": 1}
    undated.pop("declared_at", None)
    Path("undated").write_text(json.dumps(undated))

    def check(receipt, *revocations, status=0):
        options = "".join(f" --revocation {name}" for name in revocations)
        options += f" --receipt-key notary.pub --receipt {receipt}"
        done = sigcast(f"evidence verify --key k.pub --json {options} proof", status=status)
        return done.stderr if status else json.loads(done.stdout)

    assert "dated 400 days after" in check("late")["note"]
    assert "before the packet" in check("early")["note"]
    assert [check(name)["timely"] for name in ("early", "timely", "late")] == [False, True, False]
    assert "note" not in check("timely", "other")
    assert "before the theft was declared" in check("timely", "after", "other")["note"]
    assert "after the theft was declared" in check("timely", "after", "before", status=1)
    assert "does not say when" in check("timely", "after", "undated", status=1)
    for receipt in ("early", "late"):
        assert "proves only" in check(receipt, "after", status=1)


def test_a_packet_is_stale_before_its_period_and_an_unsafe_window_is_refused():
    keygen("--period 1s --lifetime 10m --safe-time 1m")
    assert "--max-skew" in refusal(f"verify --key k.pub --max-skew 30s {ANY}")
    verifier = Service(f"verify --key k.pub --max-age 30s --max-skew 1s {ANY}")
    sign(f"lines:- {verifier.url}", input=b"early\n", env=clock("+20s"))
    report = verifier.stop(status=1)
    assert (report["delivered"], set(report["rejected"])) == (0, {"stale"})


def test_a_time_server_sets_wrong_clocks_right_at_both_ends():
    sigcast("keygen time")
    keygen()
    server, player = Server("--roughtime 0", key="time.key"), Tap()
    shared = f"--time-server 127.0.0.1:{server.port} --time-key time.pub"
    wrong = clock("-1d")
    verifier = Service(f"verify --key k.pub {shared} {ANY} {player.url}", env=wrong)
    time.sleep(1.5)
    sign(f"{shared} lines:- {verifier.url}", input=b"now\n", env=wrong)
    assert player.wait_for(1) == [b"now"] and "corrected by +86" in verifier.log
    silent = f"--time-server 127.0.0.1:{free_port()} --time-key time.pub"
    assert "time server" in refusal(f"verify --key k.pub {silent} {ANY}")


def test_a_service_file_takes_the_same_options():
    keygen()
    sigcast("revoke --key k.pub --from-period 5")
    player = Tap()
    Path("v.toml").write_text(
        '[verify]\nmax_skew = "2s"\nseals = "seals.jsonl"\nrevocations = ["k.revoked"]\n'
        f'[[verify.key]]\nfile = "k.pub"\n[[stream]]\nfrom = "{ANY}"\nto = "{player.url}"\n'
    )
    verifier = Service("run v.toml")
    Path("s.toml").write_text(
        '[sign]\nkey = "k.key"\nperiod_key = "inline"\nmax_jump = "1d"\n'
        f'[[stream]]\nfrom = "{ANY}"\nto = "{verifier.url}"\n'
    )
    signer = Service("run s.toml")
    sigcast("run --check s.toml")
    send([b"one"], signer.port)
    assert player.wait_for(1) == [b"one"]
    signer.stop()
    assert verifier.stop()["sealed"] == 1 and "sealed" in Path("seals.jsonl").read_text()


def test_threads_and_short_periods_leave_every_block_sealed():
    keygen("--period 30ms --lifetime 2m")
    sign("--threads 2 --block 1 lines:- lines:s", input=b"x\n" * 20_000)
    report = verify("lines:s")
    assert (report["sealed"], report["lost"], faults(report)) == (20_000, 0, {})


def test_one_flow_cut_from_a_capture_has_its_announcements_and_seals():
    keygen()
    frames = [c.ethernet(c.ipv4(c.udp(p, 5000 + n % 3))) for n, p in enumerate(payloads(900, 50))]
    Path("in.pcap").write_bytes(c.pcap(frames))
    sign("in.pcap out.pcap")
    assert verify("out.pcap")["sealed"] == 900
    c.rewrite("out.pcap", lambda found: [r for r in found if r[52:54] == (5001).to_bytes(2, "big")])
    assert verify("out.pcap")["sealed"] == 300
