"""Captures in their many forms, judged by tshark."""

import gzip
import ipaddress
import json
import os
import random
import struct
import zlib
from datetime import datetime
from pathlib import Path

import pytest

import captures as c
from program import payloads, refusal, sigcast, sign, verify

SENT = [b"", b"odd", *payloads(6, 700), *payloads(1, 1472)]
V4 = [c.ipv4(c.udp(payload)) for payload in SENT]
V6 = [c.ipv6(c.udp(payload)) for payload in SENT]
MIXED = V4 + V6
FRAMES = [c.ethernet(packet) for packet in MIXED]
ARP = b"\xff" * 12 + b"\x08\x06" + bytes.fromhex("0001080006040001") + bytes(20)


def round_trip(path):
    """Signs and verifies a capture, and holds both outputs against tshark."""
    # tshark's field runs on to the end of the IP packet, even past UDP's own length.
    before = [[*row[:-1], row[-1][: 2 * int(row[-2]) - 16]] for row in c.tshark(path, c.FLOW)]
    assert sign("--", path, "signed")["delivered"] == len(before) > 0
    assert (
        c.tshark(
            "signed",
            "frame.number",
            f"udp && !icmp && !icmpv6 && ({c.FAULTY} || ip.len > 1500 || ipv6.plen > 1460)",
        )
        == []
    )
    report = verify("signed verified")
    assert (report["delivered"], report["lost"], report["end_seen"]) == (len(before), 0, True)
    after = c.tshark("verified", c.FLOW + " udp.checksum.status _ws.malformed", "frame")
    assert after == [[*row, "1", ""] for row in before]
    return report


def test_every_public_capture():
    rows = [line.split("\t") for line in c.shared("SOURCES.tsv").read_text().splitlines()[1:]]
    assert len(rows) >= 12
    for row in rows:
        assert round_trip(str(c.shared(row[0])))["delivered"] == int(row[-1]), row[0]


def extension_headers(payload):
    final = ipaddress.ip_address("fd00::9").packed
    hop_by_hop, options = bytes([43, 0, 1, 4, 0, 0, 0, 0]), bytes([17, 0, 1, 4, 0, 0, 0, 0])
    routing = bytes([60, 2, 2, 1, 0, 0, 0, 0]) + final
    return c.ipv6(hop_by_hop + routing + options + c.udp(payload), "fd00::2", protocol=0)


@pytest.mark.parametrize("kind", [131, 137], ids=["loose", "strict"])
@pytest.mark.parametrize(("pointer", "end"), [(4, "10.0.0.9"), (8, "10.0.0.9"), (12, "10.0.0.2")])
def test_a_checksum_covers_the_end_of_a_source_route(kind, pointer, end):
    hops = b"".join(ipaddress.ip_address(hop).packed for hop in ["10.0.0.8", "10.0.0.9"])
    options = bytes([148, 4, 0, 0, 1, kind, 11, pointer]) + hops

    def routed(datagram):
        return c.ethernet(c.ipv4(datagram, "10.0.0.2", options=options))

    # A tunnel's own checksum is set again only if it has one.
    vxlan = bytearray(c.udp(b"\x08" + bytes(7) + FRAMES[2], port=4789))
    vxlan[7] = 1
    Path("in.pcap").write_bytes(c.pcap([routed(c.udp(b"routed")), routed(bytes(vxlan))]))
    sign("-- in.pcap signed")
    assert verify("signed verified")["delivered"] == 2
    addresses = ipaddress.ip_address(c.SOURCE).packed + ipaddress.ip_address(end).packed
    for path in ["signed", "verified"]:
        records = Path(path).read_bytes()[24:]
        for _ in range(2):
            length = 16 + int.from_bytes(records[8:12], "little")
            datagram, records = records[16 + 14 + 20 + len(options) : length], records[length:]
            assert c.checksum(addresses + b"\0\x11" + datagram[4:6] + datagram) == 0xFFFF


def fragments(payload, ident, version):
    data, found = c.udp(payload), []
    for at in range(0, len(data), 1000):
        part, more = data[at : at + 1000], at + 1000 < len(data)
        if version == 4:
            found.append(c.ipv4(part, fragment=at // 8 | more << 13, ident=ident))
        else:
            found.append(c.ipv6(struct.pack(">BBHI", 17, 0, at | more, ident) + part, protocol=44))
    return [c.ethernet(packet) for packet in found]


def shuffled_fragments():
    frames = [
        f
        for n, p in enumerate(payloads(6, range(1001, 9000)))
        for f in fragments(p, n, 4 + n % 2 * 2)
    ]
    random.Random(1).shuffle(frames)
    return frames


def sections():
    binary_ticks = c.option(9, bytes([0x80 | 20]), ">") + c.option(14, struct.pack(">q", 1000), ">")
    comment = c.option(1, b"a comment") + c.option(3, b"\x02abcd") + c.option(0, b"")
    old_packet = struct.pack("<HHIIII", 1, 0, 0, 5, len(V6[2]), len(V6[2])) + V6[2]
    return b"".join(
        [
            c.section(),
            c.interface(options=c.option(9, b"\x09")),
            c.interface(link=101, snap=2000),
            c.enhanced(FRAMES[1], c.EPOCH * 10**9 + 7, options=comment),
            c.enhanced(V4[8], interface=1),
            c.block(2, old_packet),
            c.block(0x7777, b"of no known kind"),
            c.section(">"),
            c.interface(options=binary_ticks, order=">"),
            *(
                c.enhanced(frame, (c.EPOCH << 20) + 12345 * n, order=">")
                for n, frame in enumerate(FRAMES)
            ),
        ]
    )


def pppoe(packet):
    protocol = b"\x00\x21" if packet[0] >> 4 == 4 else b"\x00\x57"
    return (
        b"\x02" * 12
        + b"\x88\x64\x11\x00\x00\x01"
        + struct.pack(">H", len(packet) + 2)
        + protocol
        + packet
    )


KIN = {
    "big-endian": lambda: c.pcap(FRAMES, order=">"),
    "nanoseconds": lambda: c.pcap(FRAMES, nanoseconds=True),
    "big-endian nanoseconds": lambda: c.pcap(FRAMES, order=">", nanoseconds=True),
    "gzip in two members": lambda: (
        gzip.compress(c.pcap(FRAMES)[:99]) + gzip.compress(c.pcap(FRAMES)[99:])
    ),
    "sections and interfaces": sections,
    "tight snap length": lambda: c.pcap(FRAMES[:8], snap=742),
    "raw ip": lambda: c.pcap(MIXED, link=101),
    "ipv6 link": lambda: c.pcap(V6, link=229),
    "openbsd loopback": lambda: c.pcap([b"\0\0\0\x02" + p for p in V4], link=108),
    "linux cooked": lambda: c.pcap(
        [b"\0\0\0\x01\0\x06" + bytes(8) + c.ether_type(p) + p for p in MIXED], link=113
    ),
    "ppp": lambda: c.pcap([b"\xff\x03\x00\x21" + p for p in V4], link=9),
    "three vlans": lambda: c.pcap(
        [c.ethernet(p, b"\x88\xa8\0\1\x91\0\0\2\x81\0\0\3") for p in MIXED]
    ),
    "mpls": lambda: c.pcap(
        [b"\x02" * 12 + b"\x88\x47\0\x01\0\x40\0\x02\x01\x40" + p for p in MIXED]
    ),
    "pppoe": lambda: c.pcap([pppoe(p) for p in MIXED]),
    "padding": lambda: c.pcap([frame.ljust(60, b"\0") for frame in FRAMES]),
    "check sequences": lambda: c.pcap(
        [f + struct.pack("<I", zlib.crc32(f)) for f in FRAMES[2:9]], link=0x24000001
    ),
    "ipv4 options": lambda: c.pcap(c.frames_of(SENT, options=b"\x94\x04\0\0")),
    "ipv6 extension headers": lambda: c.pcap([c.ethernet(extension_headers(p)) for p in SENT]),
    "fragments out of order": lambda: c.pcap(shuffled_fragments()),
}


@pytest.mark.parametrize("make", KIN.values(), ids=KIN)
def test_kin_of_the_public_captures(make):
    Path("in").write_bytes(make())
    round_trip("in")


@pytest.mark.parametrize(
    "name", ["with space.txt", "-dash", "a:b?c=d", "no.gz", os.fsdecode(b"caf\xe9")]
)
def test_any_file_name(name):
    c.write(name, SENT)
    assert sign("--", name, "signed")["delivered"] == len(SENT)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe(pack):
    sent = payloads(3000, 500)
    signed = sigcast("sign --key k.key - -", input=pack(c.pcap(c.frames_of(sent)))).stdout
    verify("- out.pcap", input=pack(signed))
    assert c.datagrams("out.pcap") == sent


@pytest.mark.parametrize("threads", [1, 2])
def test_other_frames_keep_their_place_when_signing_and_are_left_out_when_verifying(threads):
    rng = random.Random(2)
    frames = [rng.choice([frame, ARP]) for frame in c.frames_of(payloads(9000, range(1300)))]
    # More than the signer holds back behind one block.
    frames[100:100] = [ARP + bytes(60_000)] * 200
    Path("in.pcap").write_bytes(c.pcap(frames))
    sign(f"in.pcap signed.pcap --threads {threads}")
    for before, after in zip(c.records("in.pcap")[1], c.records("signed.pcap")[1], strict=True):
        assert (
            after == before
            if ARP in before
            else after[:8] == before[:8] and after.endswith(before[58:])
        )
    others = sum(frame.startswith(ARP) for frame in frames)
    assert verify(f"signed.pcap out.pcap --threads {threads}")["other_frames"] == others
    assert c.datagrams("out.pcap") == [frame[42:] for frame in frames if not frame.startswith(ARP)]


def test_loss_alteration_and_replay_are_kept_apart():
    sent = payloads(1000, 300)
    c.write("in.pcap", sent)
    assert sign("in.pcap signed.pcap")["signatures"] == 4
    unsigned = c.records("in.pcap")[1][0]
    c.rewrite(
        "signed.pcap",
        lambda r: [c.flip(r[0]), *r[:500], *r[600:][::-1], r[3], c.flip(r[4]), unsigned],
    )
    report = verify("signed.pcap out.pcap", status=1)
    assert (report["lost"], report["duplicate"]) == (100, 1)
    assert report["rejected"] == {"bad_signature": 2, "unsigned": 1}
    assert c.datagrams("out.pcap") == sent[:500] + sent[600:][::-1]


def test_a_packet_moved_to_another_flow_is_refused():
    c.write("in.pcap", [b"x"])
    sign("in.pcap signed.pcap")
    Path("moved.pcap").write_bytes(c.pcap(c.frames_of(c.datagrams("signed.pcap"), to="239.1.2.4")))
    assert verify("moved.pcap", status=1)["rejected"] == {"wrong_stream": 1}


def test_a_missing_piece_is_loss_and_a_missing_tail_is_noticed():
    c.write("in.pcap", payloads(4, 3000))
    sign("in.pcap signed.pcap --block 3")
    c.rewrite("signed.pcap", lambda r: r[:4] + r[5:9])
    report = verify("signed.pcap")
    assert (report["delivered"], report["incomplete"], report["end_seen"]) == (2, 1, False)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_cut_short_keeps_what_came_before(pack):
    sent = payloads(400, 1000)
    Path("cut").write_bytes(pack(c.pcap(c.frames_of(sent)))[:-500])
    assert "cut short after frame 399" in refusal("sign --key k.key cut signed.pcap")
    assert verify("signed.pcap")["end_seen"] is False
    Path("cut").write_bytes(Path("signed.pcap").read_bytes()[:-1])
    assert "cut short after frame 398" in refusal("verify --key k.pub cut out.pcap")
    assert c.datagrams("out.pcap") == sent[:398]


def test_frames_cut_by_the_snap_length_are_reported_as_that():
    c.write("in.pcap", [b"short", bytes(900)])
    sign("in.pcap signed.pcap")
    c.write("snapped.pcap", c.datagrams("signed.pcap"), snap=300)
    report = verify("snapped.pcap", status=1)
    assert (report["delivered"], report["rejected"]) == (1, {"truncated": 1})
    assert sign("snapped.pcap again.pcap")["skipped"] == 1
    c.write("headers.pcap", [bytes(900)], snap=30)
    assert "snap length" in refusal("sign --key k.key headers.pcap out")


def test_fragments_without_their_rest_are_counted_and_kept():
    orphan = fragments(bytes(3000), 9, 4)[1]
    Path("in.pcap").write_bytes(c.pcap([orphan, FRAMES[1]]))
    assert sign("in.pcap signed.pcap")["orphan_fragments"] == 1
    assert orphan in Path("signed.pcap").read_bytes()
    assert verify("signed.pcap")["orphan_fragments"] == 1


def test_nothing_to_read_does_not_look_like_success():
    for content, cause in [
        (c.pcap([]), "no datagram"),
        (c.pcap([ARP]), "no UDP datagram in its 1 frame"),
        (c.pcap(FRAMES, link=147), "link type 147"),
        (c.pcap([]) + struct.pack("<4I", 0, 0, 2**31, 2**31), "limit of 16 MiB"),
    ]:
        Path("in").write_bytes(content)
        assert cause in refusal("sign --key k.key in out")
        assert cause in refusal("verify --key k.pub in out")
        assert not Path("out").exists()


def test_damaged_captures_never_crash_or_deliver_a_forgery():
    rng = random.Random(3)
    Path("in").write_bytes(sections())
    sign("in signed")
    originals = [
        Path("signed").read_bytes()[:4000],
        c.pcap(shuffled_fragments()),
        c.pcap(map(pppoe, MIXED)),
    ]
    for _ in range(150):
        damaged = bytearray(rng.choice(originals))
        for _ in range(rng.randrange(1, 8)):
            damaged[rng.randrange(rng.choice([300, len(damaged)]))] = rng.choice([0, 1, 0x7F, 0xFF])
        sigcast("sign --key k.key - -", input=damaged, status=(0, 2))
        out = sigcast("verify --key k.pub - raw:-", input=damaged, status=(0, 1, 2)).stdout
        for payload in sorted(SENT, key=len, reverse=True):
            out = out.replace(payload, b"")
        assert out == b""


def test_frames_before_damage_are_kept_and_counted():
    c.write("in.pcap", SENT[:5])
    sign("in.pcap signed.pcap")
    Path("damaged").write_bytes(Path("signed.pcap").read_bytes() + b"\xff" * 64)
    assert verify("damaged out.pcap", status=2)["delivered"] == 5
    assert c.datagrams("out.pcap") == SENT[:5]


def write_trains(path, trains):
    """Each list of datagrams becomes one frame, whose checksum offload has left unfinished."""

    def offloaded(frame):
        unfinished = 0xFFFF - c.checksum(frame[26:34] + b"\0\x11" + frame[38:40])
        return frame[:40] + struct.pack(">H", unfinished) + frame[42:]

    frames = c.frames_of([b"".join(train) for train in trains])
    Path(path).write_bytes(c.pcap([offloaded(frame) for frame in frames]))


def as_trains(datagrams):
    """Offload joins datagrams of one length, and one shorter datagram after them."""
    trains = []
    for datagram in datagrams:
        last = trains[-1] if trains else [b""]
        if len(datagram) <= len(last[0]) == len(last[-1]) and len(last) < 40:
            last.append(datagram)
        else:
            trains.append([datagram])
    return trains


@pytest.mark.parametrize("size", [20, 1300])
def test_trains_that_hold_announcements_and_seals_are_split(size):
    sigcast("keygen f --forward --lifetime 1h")
    c.write("in.pcap", sent := payloads(9, size))
    sigcast("sign --key f.key --block 1 in.pcap signed.pcap")
    datagrams = c.datagrams("signed.pcap")
    announcement, first = datagrams[:2]
    # A long packet leads a notice, and a short one follows it.
    lead = sorted([announcement, first], key=len, reverse=True)
    trains = [lead, *as_trains(datagrams[2:])]
    assert sum(len(train) > 1 and train[0].startswith(b"\xe1SCS") for train in trains) > 0
    write_trains("trains.pcap", trains)
    sigcast("verify --key f.pub --whole --report report.json trains.pcap out.pcap")
    assert c.datagrams("out.pcap") == sent
    assert json.loads(Path("report.json").read_text())["sealed"] == 9


def test_trains_of_a_manifests_shards_are_split():
    c.write("in.pcap", sent := payloads(500, 50))
    sign("in.pcap payloads.pcap --detached manifests.pcap")
    trains = as_trains(c.datagrams("manifests.pcap"))
    assert max(map(len, trains)) > 1
    write_trains("trains.pcap", trains + [[payload] for payload in sent])
    verify("--whole trains.pcap out.pcap")
    assert c.datagrams("out.pcap") == sent


def test_a_payload_that_looks_like_a_packet_does_not_spoil_its_train():
    c.write("in.pcap", [b"x"])
    sign("in.pcap probe.pcap")
    sent = [c.datagrams("probe.pcap")[0].ljust(200, bytes([n])) for n in range(8)]
    c.write("in.pcap", sent)
    sign("in.pcap signed.pcap")
    write_trains("train.pcap", [c.datagrams("signed.pcap")])
    verify("train.pcap out.pcap")
    assert c.datagrams("out.pcap") == sent


def test_times_follow_each_interfaces_resolution_and_offset():
    Path("in").write_bytes(sections())
    objects = map(json.loads, sigcast("inspect --json in").stdout.splitlines())
    micros = [round(datetime.fromisoformat(o["time"]).timestamp() * 10**6) for o in objects]
    assert micros == [
        int(time.replace(".", "")) // 1000 for (time,) in c.tshark("in", "frame.time_epoch")
    ]
