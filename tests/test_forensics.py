"""Verdicts by frame number, extracts, and evidence for a third party."""

import csv
import hashlib
import json
import os
from pathlib import Path

import pytest

import captures as c
from program import payloads, refusal, sigcast, sign, tool, verify
from test_captures import ARP, fragments


def verdicts(path):
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file) if path.endswith("csv") else map(json.loads, file))
    assert [int(row["frame"]) for row in rows] == list(range(1, len(rows) + 1))
    return [row["verdict"] for row in rows]


@pytest.mark.parametrize("path", ["verdicts.csv", "verdicts.jsonl"])
def test_each_frame_gets_one_verdict_in_order(path):
    c.write("in.pcap", [*payloads(3, 1100), bytes(2000)])
    sign("in.pcap signed.pcap")
    a, b, d, *pieces = c.datagrams("signed.pcap")
    split, orphan = fragments(b, 5, 4), fragments(d, 6, 4)[0]
    frames = [
        *c.frames_of([a, a, c.flip(d), b"bare"]),
        orphan,
        split[0],
        ARP,
        split[1],
        *c.frames_of([*pieces, bytes(1900)]),
    ]
    Path("case.pcap").write_bytes(c.pcap(frames, snap=1600))
    verify(f"case.pcap --verdicts {path}", status=1)
    expected = (
        "delivered duplicate bad_signature unsigned orphan_fragment fragment not_udp delivered"
    )
    assert verdicts(path) == [*expected.split(), "piece", "delivered", "truncated"]


def test_frame_numbers_are_wiresharks():
    for path in c.shared().glob("*.pcap*"):
        sign(f"{path} signed")
        verify("signed --verdicts v.csv")
        listed = verdicts("v.csv")
        assert len(listed) == len(c.tshark("signed", "frame.number", "frame")), path
        authentic = [
            [str(n)] for n, verdict in enumerate(listed, 1) if verdict in ("delivered", "piece")
        ]
        assert authentic == c.tshark("signed", "frame.number"), path


def test_late_verdicts_of_a_detached_flow_keep_the_frames_order():
    c.write("in.pcap", payloads(5, 50))
    sign("in.pcap out.pcap --detached m.pcap --redundancy 0")
    c.rewrite("out.pcap", lambda r: [c.flip(r[0]), *r[1:], *c.records("m.pcap")[1], r[1]])
    verify("out.pcap --verdicts v.csv", status=1)
    assert verdicts("v.csv") == ["unverifiable", *["delivered"] * 4, "manifest", "duplicate"]


def test_extracts_and_merges_verify_and_a_missing_tail_shows():
    c.write("in.pcap", payloads(600, 100))
    sign("in.pcap signed.pcap")
    tool("editcap -r signed.pcap head.pcapng 1-599")
    tool("editcap -F nsecpcap -r signed.pcap tail.pcap 550-600")
    tool("mergecap -w merged.pcapng head.pcapng tail.pcap")
    assert "signed end was not seen" in sigcast("verify --key k.pub head.pcapng").stderr
    report = verify("merged.pcapng")
    assert (report["delivered"], report["duplicate"], report["end_seen"]) == (600, 50, True)


@pytest.mark.parametrize(
    ("size", "signing", "exporting", "frame", "stream"),
    [
        (100, "--node-bytes 16", "", 3, "239.1.2.3:40001"),
        (100, "--stream =news", "--stream =news", 3, "=news"),
        (3000, "--block 2", "", 8, "239.1.2.3:40001"),
        (1472, "--detached m.pcap", "--detached m.pcap", 3, "239.1.2.3:40001"),
    ],
)
def test_evidence_needs_only_the_public_key(size, signing, exporting, frame, stream):
    sent = payloads(5, size)
    c.write("in.pcap", sent)
    sign(f"in.pcap signed.pcap {signing}")
    sigcast(f"evidence export --key k.pub signed.pcap --frame {frame} proof {exporting}")
    for name in set(os.listdir()) - {"proof", "k.pub"}:
        os.remove(name)

    proved = json.loads(
        sigcast("evidence verify --key k.pub proof --json --payload payload").stdout
    )
    assert Path("payload").read_bytes() == sent[2]
    assert (proved["stream"], proved["sequence"], proved["node_bytes"]) == (
        stream,
        2,
        16 if "16" in signing else 32,
    )
    assert (
        hashlib.sha256(sent[2]).hexdigest().encode()
        in sigcast("evidence verify --key k.pub proof").stdout
    )
    assert stream.encode() in sigcast("inspect proof").stdout

    sigcast("evidence verify --key k.pub proof --stream another", status=1)
    sigcast("keygen other")
    assert sigcast("evidence verify --key other.pub proof", status=1).stderr.count(" key ") == 2
    for damaged in (c.flip(Path("proof").read_bytes()), Path("proof").read_bytes()[:-1]):
        Path("damaged").write_bytes(damaged)
        assert sigcast("evidence verify --key k.pub damaged --payload leak", status=1).stdout == b""
    assert not Path("leak").exists()


def test_no_evidence_is_written_for_what_does_not_verify():
    Path("in.pcap").write_bytes(c.pcap([*c.frames_of(payloads(2, 100)), ARP]))
    sign("in.pcap signed.pcap")
    c.rewrite("signed.pcap", lambda r: [c.flip(r[0]), *r[1:]])
    export = "evidence export --key k.pub signed.pcap"
    assert "bad_signature" in sigcast(f"{export} --frame 1 proof", status=1).stderr
    assert "no whole UDP" in refusal(f"{export} --frame 3 proof")
    assert "has no frame 4" in refusal(f"{export} --frame 4 proof")
    assert "also an input" in refusal(f"{export} --frame 2 signed.pcap")
    assert not Path("proof").exists()
    assert "no evidence file" in sigcast("evidence verify --key k.pub signed.pcap", status=1).stderr


def test_verdicts_are_written_even_if_every_frame_was_cut():
    c.write("cut.pcap", payloads(3, 900), snap=200)
    assert "snap length" in refusal("verify --key k.pub cut.pcap --verdicts v.csv")
    assert verdicts("v.csv") == ["truncated"] * 3


def test_a_stream_s_name_cannot_reorder_the_terminal():
    c.write("in.pcap", [b"one"])
    name = "--stream 'a\u202eb\u2066'"
    sign(f"{name} in.pcap signed.pcap")
    sigcast(f"evidence export --key k.pub {name} signed.pcap --frame 1 proof")
    for command in ("inspect", "evidence verify --key k.pub", "evidence verify --key k.pub --json"):
        shown = sigcast(f"{command} proof").stdout.decode()
        assert shown.isascii() and "202e" in shown
    assert json.loads(shown)["stream"] == "a\u202eb\u2066"
