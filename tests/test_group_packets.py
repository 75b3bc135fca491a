"""`sigcast group sign` and `verify` on captures, against tshark and the reference verifier."""

import base64
import json
import os
import subprocess
import time
from hashlib import shake_256
from pathlib import Path

import pytest

import captures as c
import groups as g
from program import ROOT, Service, read_report, refusal, sigcast, wait_until
from reference import flow, group, tunnel
from test_wireshark import dissect, types

VECTORS = ROOT / "docs/vectors/group.json"


@pytest.mark.parametrize(
    ("mode", "checks"),
    [
        ("", [30]),
        ("--block 4", [12]),
        ("--window 3", [12]),
        ("--window adaptive --nat", range(6, 31)),
    ],
)
def test_every_ip_packet_comes_back_as_it_was(mode, checks):
    g.create("alice")
    arp = b"\x02" * 12 + b"\x08\x06" + bytes(28)
    frames = [c.ethernet(packet, b"\x81\0\0\x07") for packet in g.packets() * 5]
    Path("in.pcap").write_bytes(c.pcap([arp, *frames]))
    sigcast(f"group sign --key alice.key {mode} in.pcap signed.pcap")
    assert c.records("signed.pcap")[1][0][16:] == arp
    report = g.verify("signed.pcap out.pcap")
    assert (report["delivered"], report["other_frames"]) == (30, 1)
    assert report["signatures"] in checks
    assert c.records("out.pcap")[1] == c.records("in.pcap")[1][1:]
    assert g.verify("in.pcap", status=1)["rejected"] == {"unsigned": 30}


def test_tshark_finds_the_signed_packets_well_formed():
    g.create("alice")
    signed = g.sign("alice", g.packets()[:3])
    shown = c.tshark("signed.pcap", "ip.len ip.checksum.status", "ip")
    assert shown == [[str(len(packet)), "1"] for packet in signed]


@pytest.mark.parametrize("version", [4, 6])
def test_a_packet_verifies_after_it_was_fragmented(version):
    g.create("alice")
    plain = (c.ipv4 if version == 4 else c.ipv6)(g.tcp(bytes(1400)), protocol=6)
    data = g.sign("alice", [plain])[0][20 if version == 4 else 40 :]
    if version == 4:
        parts = [
            c.ipv4(data[:1000], protocol=6, fragment=0x2000),
            c.ipv4(data[1000:], protocol=6, fragment=125),
        ]
    else:
        heads = [b"\x06\0\0\x01\0\0\0\x09", b"\x06\0\x03\xe8\0\0\0\x09"]
        parts = [
            c.ipv6(head + part, protocol=44)
            for head, part in zip(heads, [data[:1000], data[1000:]], strict=True)
        ]
    g.write("signed.pcap", reversed(parts))
    assert g.verify("signed.pcap out.pcap")["delivered"] == 1 and g.read("out.pcap") == [plain]
    assert g.sender(2) == "alice"
    assert "is a fragment" in refusal(f"group open g signed.pcap --frame 1 {g.TRUSTEES}")


def test_every_public_capture_that_is_signed_verifies():
    g.create("alice")
    paths = sorted(c.shared().glob("*.pcap*"))
    for path in paths:
        sigcast("group sign --key alice.key --block 256 --report s.json", path, "signed")
        signed = read_report("s.json")
        report = g.verify("signed", status=1 if signed["skipped"] else 0)
        assert report["delivered"] == signed["delivered"] > 0, path.name
    assert paths


def test_what_cannot_be_signed_is_copied_and_named():
    g.create("alice")
    routed = c.ipv6(b"\x11\0\0\0\0\0\0\0" + c.udp(b"x"), protocol=43)
    g.write("in.pcap", [routed, g.packets()[0]])
    told = sigcast("group sign --key alice.key --report s.json in.pcap signed.pcap").stderr
    assert "frame 1 and its like are copied unsigned: it has a routing header" in told
    assert read_report("s.json")["skipped"] == 1 and g.read("signed.pcap")[0] == routed
    for arguments, cause in [
        ("sign --key alice.key lines:- out.pcap", "holds no IP packets"),
        ("sign --key alice.key in.pcap udp://127.0.0.1:9", "group tunnel"),
        ("sign --key alice.key in.pcap g/issuer.key", "holds a secret key"),
        ("sign --key g/group.pub in.pcap out.pcap", "not a group member's key"),
        ("sign --key alice.key --window 300 in.pcap out.pcap", "1 to 256"),
        ("verify --key alice.key signed.pcap", "not a group's public key"),
        ("verify --key g/group.pub signed.pcap g/group.pub", "also an input"),
    ]:
        assert cause in refusal(f"group {arguments}")


def test_two_groups_replays_forgeries_and_age():
    g.create("alice")
    sigcast("group create other --incremental")
    sigcast("group enroll other olga")
    ours, theirs = g.sign("alice", g.packets()[:1]), g.sign("olga", g.packets()[:1])
    g.write("signed.pcap", ours + theirs + ours + [c.flip(ours[0], 29), c.flip(theirs[0], 29)])
    assert g.verify(status=1)["rejected"] == {"unknown_key": 2, "bad_signature": 1}
    report = g.verify(key="g/group.pub --key other", status=1)
    assert (report["delivered"], report["duplicate"]) == (2, 1)
    assert g.verify("--max-age 1m signed.pcap", status=1)["rejected"]["stale"] == 3
    shown = [json.loads(line) for line in sigcast("inspect --json signed.pcap").stdout.splitlines()]
    assert len({each["group"] for each in shown}) == len({each["t1"] for each in shown}) == 2
    assert b"epoch 0: 3 packets with block trailers" in sigcast("inspect signed.pcap").stdout


def test_garbage_under_a_window_becomes_evidence_that_opens():
    g.create("alice")
    signed = g.sign("alice", g.packets()[:1] * 4, options="--window 4")
    g.write("signed.pcap", [c.flip(packet, -30) for packet in signed[:3]] + signed[3:])
    told = sigcast(f"group open g signed.pcap --frame 2 {g.TRUSTEES}", status=1).stderr
    assert "--as-evidence" in told and not os.path.exists("g/openings.log")
    assert g.verify("--as-evidence signed.pcap evidence.pcap")["delivered"] == 4
    assert g.sender(2, "evidence.pcap") == "alice"


def test_a_live_pipe_passes_each_packet_at_once_and_follows_a_new_epoch():
    g.create("alice", "bob")
    signer = Service(
        "group sign --key alice.key - -",
        "signing for",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    with open("out.pcap", "wb") as out:
        verifier = Service(
            "group verify --key g/group.pub - -", "", stdin=signer.process.stdout, stdout=out
        )
    capture = c.pcap([c.ethernet(g.packets()[0])])
    for count, chunk in enumerate([capture, capture[24:]], 1):
        signer.process.stdin.write(chunk)
        signer.process.stdin.flush()
        wait_until(lambda count=count: len(g.read("out.pcap")) == count)
        if count == 1:
            sigcast("group revoke g bob")
            sigcast("group update --key alice.key g")
            wait_until(lambda: "reloaded" in signer.log and "reloaded" in verifier.log)
    signer.process.stdin.close()
    assert signer.wait()["delivered"] == verifier.wait()["delivered"] == 2


def test_a_state_file_refuses_a_capture_that_was_verified_before():
    g.create("alice")
    g.sign("alice", g.packets(), "old.pcap")
    assert g.verify("--state state old.pcap")["delivered"] == 6
    assert g.verify("--state state old.pcap", status=1)["rejected"] == {"stale": 6}
    time.sleep(1)  # A trailer is dated in whole seconds.
    g.sign("alice", g.packets(), "new.pcap")
    assert g.verify("--state state new.pcap")["delivered"] == 6
    assert "two outputs" in refusal("group verify --key g/group.pub --state state new.pcap state")


def test_a_state_file_keeps_a_killed_live_pipe_from_delivering_twice():
    g.create("alice")
    g.write("live.pcap", g.sign("alice", g.packets()[:1]), start=int(time.time()))
    verify = "group verify --key g/group.pub --max-age 5m --state state - -"
    with open("out.pcap", "wb") as out:
        verifier = Service(verify, "", stdin=subprocess.PIPE, stdout=out)
    verifier.process.stdin.write(Path("live.pcap").read_bytes())
    verifier.process.stdin.flush()
    wait_until(lambda: len(g.read("out.pcap")) == 1)
    verifier.kill()
    verifier.process.stdin.close()
    report = g.verify("--max-age 5m --state state -", input=Path("live.pcap").read_bytes())
    assert (report["delivered"], report["before_restart"]) == (0, 1)


def test_the_dissector_knows_a_session_s_datagrams():
    g.create("alice")
    unbound = g.sign("alice", [c.ipv6(g.tcp(port=9), "fd00::2", 6)])[0]
    # The dissector verifies nothing, so zeros do for the tie and the tags.
    bound = c.ipv6(unbound[40:-25] + bytes(16) + unbound[-25:-1] + b"\x02", "fd00::2", 6)
    start = tunnel.START + bytes([tunnel.PACKET]) + bytes(16)
    halves = [start + bytes([n, 2]) + bound[240 * n :][:240] + bytes(16) for n in range(2)]
    hello = tunnel.Handshake().hello()
    c.write("wire.pcap", [hello, *halves, hello[:-1], start + b"\0\x01" + bytes(16)])
    rows = dissect(Path("wire.pcap").read_bytes(), more="tcp.len")
    pieces = ["tunnel_piece", "tunnel_piece group_packet"]
    assert types(rows) == ["tunnel_control", *pieces, "malformed", "malformed"]
    assert rows[2]["tcp.len"] == ["4"]


def from_one_token(member, packets, monkeypatch):
    """Signs by the equations of the format, with one α, β and set of blinders for all."""
    curve, encode = group.curve, group.points.G1_to_pubkey
    public = group.Group.from_pem(Path("g/group.pub").read_text())
    secrets = base64.b64decode(Path(f"{member}.key").read_text().split("-----")[2])
    y, x, a = int.from_bytes(secrets[1:33]), int.from_bytes(secrets[33:65]), secrets[65:113]
    (u, v, h), h1 = public.opener, group.hash_to_point("group-h1", public.id)
    alpha, beta, *blinders = range(11, 19)
    r_alpha, r_beta, r_x, r_delta1, r_delta2, r_y = blinders
    t1, t2 = group._sum((alpha, u)), group._sum((beta, v))
    t3 = group._sum((1, group._point(a)), (alpha + beta, h))
    in_g1 = [
        [(r_alpha, u)],
        [(r_beta, v)],
        [(r_x, t1), (-r_delta1, u)],
        [(r_x, t2), (-r_delta2, v)],
    ]
    commitments = b"".join(encode(group._sum(*terms)) for terms in in_g1) + group.pairing(
        (group._sum((r_x, t3), (-r_delta1 - r_delta2, h), (-r_y, h1)), curve.G2),
        (group._sum((-r_alpha - r_beta, h)), group.points.signature_to_G2(public.epochs[0].w)),
    )
    points = b"".join(map(encode, (t1, t2, t3)))
    commitment = flow.sha(group.label("group-commitment"), points, commitments)
    key = flow.sha(group.label("group-epoch"), public.id, bytes(2), public.epochs[0].record)

    # The reference verifier works out each message.
    messages, signed = [], []
    monkeypatch.setattr(group, "_is_signed", lambda *given: not messages.append(given[2]))
    for packet in g.sign(member, packets):
        front, footer = packet[:-393] + points, packet[-25:]
        group.verify(front + bytes(224) + footer, public)
        drawn = shake_256(group.label("group-challenge") + key + messages[-1] + commitment)
        challenge = int.from_bytes(drawn.digest(64))
        known = zip(blinders, [alpha, beta, x, x * alpha, x * beta, y], strict=True)
        scalars = [challenge, *(blinder + challenge * secret for blinder, secret in known)]
        signed.append(
            front + b"".join(flow.uint(n % curve.curve_order, 32) for n in scalars) + footer
        )
    return signed


def test_two_signatures_from_one_token_are_reported_and_end_the_epoch(monkeypatch):
    g.create("alice", "bob")
    twins = from_one_token("alice", g.packets()[:1] + g.packets()[3:4], monkeypatch)
    g.write("signed.pcap", twins + g.sign("bob", g.packets()[:1]))
    told = sigcast("group verify --key g --report r.json signed.pcap", status=1).stderr
    assert "signed twice with one token" in told and twins[0][-393:][:48].hex() in told
    assert read_report("r.json")["rejected"] == {"outside_validity": 2}
    assert g.sender(2) == "alice"


def write_vectors():
    g.create("alice", "bob")
    sigcast("group create other --incremental")
    sigcast("group enroll other olga")
    plain = g.packets()
    signed = {
        "alone": g.sign("alice", plain[:1])[0],
        "block, behind a NAT": g.sign("alice", [plain[1]] * 5, options="--block 5 --nat")[2],
        "window": g.sign("alice", [plain[4]] * 4, options="--window 4")[3],
    }
    g.verify("--as-evidence signed.pcap evidence.pcap")
    signed["covered"] = g.read("evidence.pcap")[1]
    g.sender(2, "evidence.pcap", f"{g.TRUSTEES} --case example --ruling ruling.json")
    sigcast("group revoke g bob --public")
    sigcast("group update --key alice.key g")
    signed["after a public update"] = g.sign("alice", plain[2:3], options="--nat")[0]
    signed["incremental"] = g.sign("olga", plain[3:4])[0]
    files = ["g/group.update", "g/issuer.key", "g/trustee-2.key", "alice.key", "other/group.pub"]
    origin = group.hash_to_point("group-origin", b"")
    vectors = {
        "version": 1,
        "pairing_of_G_and_g2": group.pairing((origin, group.curve.G2)).hex(),
        "files": {name: Path(name).read_text() for name in files},
        "packets": {name: packet.hex() for name, packet in signed.items()},
        "ruling": json.loads(Path("ruling.json").read_text()),
    }
    VECTORS.write_text(json.dumps(vectors, indent=2) + "\n")


def test_the_vectors_verify_in_both_and_their_keys_still_work():
    if os.environ.get("SIGCAST_WRITE_VECTORS"):
        write_vectors()
    vectors = json.loads(VECTORS.read_text())
    for name, content in {**vectors["files"], "ruling": json.dumps(vectors["ruling"])}.items():
        Path(Path(name).name).write_text(content)
        sigcast(f"inspect {Path(name).name}")
    origin = group.hash_to_point("group-origin", b"")
    assert group.pairing((origin, group.curve.G2)).hex() == vectors["pairing_of_G_and_g2"]
    signed = {name: bytes.fromhex(digits) for name, digits in vectors["packets"].items()}
    signed["new"] = g.sign("alice", g.packets()[4:5], options="--nat")[0]
    for name, packet in signed.items():
        key = Path("group.pub" if name == "incremental" else "group.update").read_text()
        assert packet.startswith(group.verify(packet, group.Group.from_pem(key), c.EPOCH, True))
    with pytest.raises(flow.Refused, match="bad_signature"):
        group.verify(c.flip(signed["new"], 30), group.Group.from_pem(key))
    # A public update has ended the first epoch.
    for arrived, accept_forgeable in [(c.EPOCH, False), (2**32, True)]:
        with pytest.raises(flow.Refused, match="outside_validity"):
            group.verify(signed["alone"], group.Group.from_pem(key), arrived, accept_forgeable)
    g.write("signed.pcap", signed.values())
    report = g.verify("--accept-forgeable signed.pcap", key="group.update --key group.pub")
    assert report["delivered"] == len(signed)
    assert sigcast("group judge --key group.update ruling").stdout == b"alice\n"
    sigcast("group share --key trustee-2.key --group group.update --case x signed.pcap --frame 1 -")
