"""Captures from switches and mirror ports, compressed or fragmented, judged by tshark."""

import csv
import gzip
import json
import random
import shutil
import struct
from pathlib import Path

import pytest

import captures as c
import groups
import wrappings as w
from program import payloads, refusal, sigcast, sign, tool, verify

SENT = [b"", b"odd", *payloads(3, 700), *payloads(1, 1300)]
PACKETS = [*(c.ipv4(c.udp(payload)) for payload in SENT), *map(c.udp_in_ipv6, SENT)]
ARP = w.MACS + b"\x08\x06" + bytes.fromhex("0001080006040001") + bytes(20)
INPUTS = [
    *(
        f"{name}.{{}}.pcap"
        for name in ["arista-header", "vntag", "gre", "erspan2", "vxlan", "radiotap"]
    ),
    "metamako-trailer.{}.pcap",
    "fragments-twice.{}.pcap",
    "fcs-flag.{}.pcapng",
    "simple-blocks.{}.pcapng",
    "zstd.{}.pcap.zst",
    "gzip-zero-tail.{}.pcap.gz",
]
UNKNOWN_TO_TSHARK = ["pseudowire without a control word"]
FAULTS = (
    "_ws.malformed || _ws.expert.severity == error || ip.checksum.status == 0"
    " || udp.checksum.status == 0 || gre.checksum.status == 0 || eth.fcs.status == 0"
    " || wlan.fcs.status == 0"
    ' || hsr.lsdu_size != frame.len - 14 || _ws.expert.message contains "length"'
)


def innermost(path, port=40001):
    """Each datagram to `port`, as tshark finds it inside any tunnel."""
    options = f"-d udp.port=={port},data -d mpls.label==16,pwethheuristic -E occurrence=l"
    fields = f"-Y udp.dstport=={port} -T fields -e udp.length -e udp.payload"
    rows = [
        line.split("\t")
        for line in tool(f"tshark -nr {path} {options} {fields}").decode().splitlines()
    ]
    return [bytes.fromhex(payload)[: int(length) - 8] for length, payload in rows]


def faulty(path, port=40001):
    checks = "-o udp.check_checksum:TRUE -o ip.check_checksum:TRUE -o eth.check_fcs:TRUE"
    checks += " -o wlan.check_checksum:TRUE"
    # It takes the end of PRP's trailer for a wrong FCS.
    where = f"({FAULTS}) && frame[-2:] != 88:fb"
    return tool(f"tshark -nr {path} {checks} -d udp.port=={port},data -Y '{where}'").decode()


def verdicts(path="v.csv"):
    return [row["verdict"] for row in csv.DictReader(Path(path).read_text().splitlines())]


def delivered(arguments):
    """The payloads, by way of a capture of plain frames."""
    return sigcast(f"verify --key k.pub {arguments} raw:-").stdout


@pytest.mark.parametrize("name", INPUTS)
def test_the_shared_inputs(name):
    inputs = c.shared().parent / "inputs"
    plain, signed = (inputs / name.format(kind) for kind in ("plain", "signed"))
    # tshark reads all frames before the zeros, but then fails.
    Path("judged").write_bytes(
        gzip.decompress(plain.read_bytes()) if ".gz" in name else plain.read_bytes()
    )
    expected = innermost("judged", 5000)
    assert len(expected) == 4
    assert sign(f"{plain} own")["delivered"] == 4 and not faulty("own", 5000)
    assert delivered("own") == b"".join(expected)
    shutil.copy(inputs / "k.pub", "k.pub")
    assert verify(f"{signed} out")["delivered"] == 4
    assert innermost("out", 5000) == expected and not faulty("out", 5000)
    assert b"4 signed, 0 not signed" in sigcast(f"inspect {signed}").stdout
    frame = json.loads(sigcast(f"inspect --json {signed}").stdout.splitlines()[0])["frame"]
    sigcast(f"evidence export --key k.pub {signed} --frame {frame} proof")
    assert sigcast("evidence verify --key k.pub proof --payload -").stdout == expected[0]


def test_an_unsigned_datagram_in_another_wrapping_is_refused():
    inputs = c.shared().parent / "inputs"
    shutil.copy(inputs / "k.pub", "k.pub")
    report = verify(str(inputs / "mixed-arista-header.pcap"), status=1)
    assert (report["delivered"], report["rejected"]) == (4, {"unsigned": 1})


@pytest.mark.parametrize("link, wrap", w.WRAPPINGS.values(), ids=w.WRAPPINGS)
def test_a_wrapping_is_signed_and_verified_as_plain_frames_are(link, wrap):
    Path("in").write_bytes(c.pcap(map(wrap, PACKETS), link=link))
    assert sign("in signed")["delivered"] == len(PACKETS)
    assert verify("signed out")["delivered"] == len(PACKETS)
    assert delivered("signed") == b"".join(SENT * 2)

    # What is signed is the same for every wrapping, so a signed packet can be wrapped afterwards.
    Path("bare").write_bytes(c.pcap(PACKETS, link=101))
    sign("bare bare-signed")
    inner = [record[16:] for record in c.records("bare-signed")[1]]
    Path("mirrored").write_bytes(c.pcap(map(wrap, inner), link=link))
    verify("mirrored out")
    verify("bare-signed bare-out")
    restored = [wrap(record[16:]) for record in c.records("bare-out")[1]]
    for made, right in zip(c.records("out")[1], restored, strict=True):
        assert made[16:] == right or len(right) <= 64
    assert verify("in", status=1)["rejected"] == {"unsigned": len(PACKETS)}


def test_tshark_finds_the_signed_datagrams_in_each_wrapping_and_no_fault():
    links = sorted({link for link, _ in w.WRAPPINGS.values()})
    blocks = [c.section(), *map(c.interface, links)]
    wrappings = {name: it for name, it in w.WRAPPINGS.items() if name not in UNKNOWN_TO_TSHARK}
    for link, wrap in wrappings.values():
        blocks += [c.enhanced(wrap(PACKETS[n]), interface=links.index(link)) for n in (2, 9)]
    Path("in").write_bytes(b"".join(blocks))
    assert innermost("in") == [SENT[2], SENT[3]] * len(wrappings) and not faulty("in")
    sign("in signed")
    signed = innermost("signed")
    assert not faulty("signed") and len(signed) == 2 * len(wrappings)
    assert all(len(packet) > 800 and packet[-700:] in SENT for packet in signed)


def test_macsec_is_read_unless_it_is_encrypted():
    def macsec(packet, flags):
        return w.MACS + b"\x88\xe5" + bytes([flags, 0, 0, 0, 0, 1]) + w.typed(packet) + b"i" * 16

    Path("in").write_bytes(c.pcap([macsec(PACKETS[2], 0), macsec(PACKETS[3], 0x0C)]))
    assert "MACsec is encrypted" in sigcast("sign --key k.key in signed").stderr
    assert verify("signed out", status=1)["rejected"] == {"not_understood": 1}
    assert c.records("out")[1][0].endswith(SENT[2] + b"i" * 16)


@pytest.mark.parametrize(
    "frame, name",
    [
        (w.frame(PACKETS[2], "88b5 0000"), "EtherType 0x88b5"),
        (w.frame(PACKETS[2], "8899 0400 0000 0000"), "EtherType 0x8899"),
        (w.frame(PACKETS[2], "88a4 0000"), "EtherType 0x88a4"),
        (w.frame(PACKETS[2], "8906" + "00" * 22 + "05"), "EtherType 0x8906"),
        (w.over_ip(PACKETS[2], 253), "IP protocol 253"),
        (w.over_ip(bytes(60), 50), "ESP is encrypted"),
        (w.over_gre(PACKETS[2], 0x8200), "EtherType 0x8200"),
        (w.frame(PACKETS[2], "8100 0001" * 64), "limit of 64 nested"),
        (w.vxlan(w.frame(PACKETS[2], "8100 0001" * 64)), "limit of 64 nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_frame_that_is_not_understood_is_named_and_never_harmless(frame, name):
    Path("in").write_bytes(c.pcap([w.frame(PACKETS[2]), frame, ARP]))
    said = sigcast("sign --key k.key --report sign.json --detached manifests in signed").stderr
    assert name in said and "not understood, copied unsigned: 1" in said
    said = sigcast(
        "verify --key k.pub --detached manifests signed --verdicts v.csv", status=1
    ).stderr
    assert name in said and verdicts() == ["delivered", "not_understood", "not_udp"]
    assert name in sigcast("inspect signed").stderr


def test_the_deepest_nesting_that_is_allowed():
    Path("in").write_bytes(c.pcap([w.frame(PACKETS[2], "8100 0001" * 63)]))
    assert sign("in signed")["delivered"] == verify("signed")["delivered"] == 1


def test_other_protocols_in_a_mirror_are_as_harmless_as_outside():
    c.write("plain", SENT)
    sign("plain signed")
    frames = [record[16:] for record in c.records("signed")[1]]
    frames += [ARP, w.frame(c.ipv4(groups.tcp(), protocol=6))]
    for mirror in (w.erspan, w.vxlan):
        Path("in").write_bytes(c.pcap(map(mirror, frames)))
        assert verify("in")["other_frames"] == 2


def amt(content, to=w.PEER):
    return w.frame(c.ipv4(struct.pack(">H", 2268) + c.udp(b"\x06\0" + content)[2:], to))


def test_an_unsigned_datagram_cannot_pose_as_amt():
    Path("bare").write_bytes(c.pcap(PACKETS[2:4], link=101))
    sign("bare signed")
    first, second = (record[16:] for record in c.records("signed")[1])
    Path("in").write_bytes(c.pcap([amt(first), amt(second)]))
    assert verify("in")["delivered"] == 2
    others = [c.ipv4(b"any", protocol=6), c.ipv4(bytes(16), fragment=1 << 13)]
    for forged in (amt(second + b"more"), amt(second, c.GROUP), *map(amt, others)):
        Path("in").write_bytes(c.pcap([amt(first), forged]))
        assert verify("in", status=1)["rejected"] == {"unsigned": 1}


@pytest.mark.parametrize("mode", ["", "--detached manifests"])
def test_a_tunnel_s_other_traffic_is_signed_whole_and_cannot_be_added_to(mode):
    other = [w.vxlan(w.frame(c.ipv4(groups.tcp() + bytes([n]), protocol=6))) for n in range(3)]
    Path("in").write_bytes(c.pcap([other[0], w.vxlan(w.frame(PACKETS[2])), other[1]]))
    assert sign(f"in signed {mode}")["delivered"] == verify(f"{mode} signed")["delivered"] == 3
    header, records = c.records("signed")
    added = c.pcap(other[2:])[len(header) :]
    Path("after").write_bytes(header + b"".join(records) + added)
    assert sum(verify(f"{mode} after", status=1)["rejected"].values()) == 1
    if not mode:
        piece = c.pcap([w.vxlan(w.frame(c.ipv4(bytes(16), fragment=1 << 13)))])[len(header) :]
        Path("after").write_bytes(header + b"".join(records) + piece)
        assert verify("after", status=1)["rejected"] == {"unsigned": 1}
    Path("before").write_bytes(header + added + b"".join(records))
    sigcast(f"verify --key k.pub {mode} before", status=(1, 2))


def test_a_frame_that_the_switch_has_cut_is_truncated():
    Path("in").write_bytes(
        c.pcap([w.frame(PACKETS[1]), w.erspan(w.frame(PACKETS[2])[:99], "0401")])
    )
    sign("in signed")
    assert verify("signed", status=1)["rejected"] == {"truncated": 1}


@pytest.mark.parametrize("mode", ["", "--detached manifests"])
def test_a_tunnel_s_own_datagrams_verify_where_those_were_signed(mode):
    overlay = [w.vxlan(frame)[42:] for frame in [ARP, *map(w.frame, PACKETS)]]
    c.write("bare", overlay)
    sign(f"--stream overlay bare sent {mode}")
    Path("in").write_bytes(c.pcap(w.over_udp(it, 4789) for it in c.datagrams("sent")))
    assert delivered(f"--stream overlay {mode} in") == b"".join(overlay)
    sigcast(f"evidence export --key k.pub --stream overlay {mode} in --frame 2 proof")


def test_a_detached_flow_is_found_in_a_mirror():
    c.write("plain", SENT)
    sign("plain sent --detached manifests")
    frames = [record[16:] for name in ("sent", "manifests") for record in c.records(name)[1]]
    Path("in").write_bytes(c.pcap(map(w.vxlan, frames)))
    assert delivered("in") == b"".join(SENT)


def test_a_group_s_packets_are_found_in_a_mirror_and_its_tunnels_are_signed_whole():
    groups.create("alice")
    packets = [*groups.packets()[:2], w.erspan(w.frame(PACKETS[2]))[14:]]
    signed = groups.sign("alice", packets)
    assert groups.verify("signed.pcap out.pcap")["delivered"] == 3
    assert groups.read("out.pcap") == packets
    Path("mirror").write_bytes(c.pcap(w.erspan(w.frame(packet)) for packet in signed[:2]))
    assert groups.verify("mirror out.pcap")["delivered"] == 2
    assert [r[16:] for r in c.records("out.pcap")[1]] == [w.erspan(w.frame(p)) for p in packets[:2]]


def fragments(data, ident, protocol=17, to=c.GROUP, size=600):
    return [
        w.frame(
            c.ipv4(
                data[at : at + size], to, protocol, at // 8 | (at + size < len(data)) << 13, ident
            )
        )
        for at in range(0, len(data), size)
    ]


def test_fragments_in_a_tunnel_that_is_fragmented_itself():
    sent, frames = payloads(3, 1300), []
    for number, inner in enumerate(f for n, p in enumerate(sent) for f in fragments(c.udp(p), n)):
        frames += fragments(w.erspan(inner)[34:], 100 + number, 47, w.PEER, 400)
    Path("in").write_bytes(c.pcap(frames))
    assert innermost("in") == sent
    assert sign("in signed")["fragments"] == len(frames) - 3 and not faulty("signed")
    assert delivered("signed") == b"".join(sent)


def test_repeated_fragments_are_called_so_and_orphans_keep_their_place():
    c.write("plain", payloads(2, 700))
    sign("plain signed")
    first, second = (fragments(c.udp(it), 1) for it in c.datagrams("signed"))
    twice = [first[0], first[0], first[1], first[1], *second, *second]
    Path("twice").write_bytes(c.pcap(twice))
    report = verify("twice --verdicts v.csv")
    repeat = "repeated_fragment"
    assert verdicts()[:4] == ["fragment", repeat, "delivered", repeat]
    assert verdicts()[4:] == ["fragment", "delivered", repeat, "duplicate"]
    assert (report["repeated_fragments"], report["orphan_fragments"]) == (3, 0)

    # A host would join a repeat to a forged rest, so that is no harmless orphan.
    Path("forged").write_bytes(c.pcap([*first, first[0], c.flip(first[1])]))
    assert verify("forged", status=1)["rejected"] == {"bad_signature": 1}

    frames = [w.frame(PACKETS[1]), first[1], ARP, *c.frames_of(payloads(3000, 100))]
    Path("orphan").write_bytes(c.pcap(frames))
    sign("orphan signed")
    assert [r[:8] for r in c.records("signed")[1]] == [r[:8] for r in c.records("orphan")[1]]


def test_fragments_that_contradict_each_other_are_refused():
    c.write("plain", payloads(2, 700))
    sign("plain signed")
    first, second = (fragments(c.udp(it), n) for n, it in enumerate(c.datagrams("signed")))
    beyond = w.frame(c.ipv4(bytes(8), fragment=1 << 13 | 500, ident=1))
    for frames in (
        [c.flip(second[0]), *second],
        [second[0], c.flip(second[0]), second[1]],
        [second[1], beyond, second[0]],
        [beyond, second[1], beyond],
        [*second, second[1], c.flip(second[0])],
    ):
        Path("in").write_bytes(c.pcap([*first, *frames]))
        assert verify("in", status=1)["rejected"]["malformed"]
    # Those that overlap and agree are the same to every host.
    middle = w.frame(c.ipv4(second[0][34 + 80 :], fragment=1 << 13 | 10, ident=1))
    Path("in").write_bytes(c.pcap([*first, second[0], middle, second[1]]))
    assert verify("in")["delivered"] == 2


def test_any_fragments_each_get_a_verdict():
    rng, frames = random.Random(1), [w.frame(PACKETS[1])]
    for _ in range(20_000):
        place = rng.choice([0, 1, 2, 3, 500, 8190]) | rng.randrange(2) << 13
        data = rng.choice([b"\0", b"\1"]) * rng.choice([0, 5, 8, 16, 24])
        frames.append(w.frame(c.ipv4(data, fragment=place, ident=rng.randrange(50))))
    Path("in").write_bytes(c.pcap(frames))
    assert not verify("in --verdicts v.csv", status=1)["delivered"]
    assert len(verdicts()) == len(frames)


PACKERS = {"gz": "gzip", "zst": "zstd", "lz4": "lz4"}


@pytest.mark.parametrize("form", ["{}.pcap", "{}.pcapng", "lines:{}.txt"])
@pytest.mark.parametrize("extension, packer", PACKERS.items())
def test_compressed_files_are_read_and_written(form, extension, packer):
    sent = [payload.hex().encode() for payload in payloads(2000, range(4, 400))]
    Path("in.txt").write_bytes(b"".join(payload + b"\n" for payload in sent))
    name = f"{form.format('signed')}.{extension}"
    sign(f"lines:in.txt {name}")
    packed = Path(name.removeprefix("lines:")).read_bytes()
    plain = tool(f"{packer} -dc", input=packed)
    assert len(plain) > len(packed) and delivered(name) == b"".join(sent)
    assert b"2000 signed" in sigcast(f"inspect {name.removeprefix('lines:')}").stdout
    if "lines" not in form:
        assert len(c.tshark(name, "frame.number")) == 2000

    # In two streams, padded to a block, under a name that says nothing, and through a pipe.
    joined = b"".join(tool(f"{packer} -c", input=part) for part in (plain[:999], plain[999:]))
    Path("joined").write_bytes(joined + bytes(700))
    prefix = "lines:" * ("lines" in form)
    assert verify(f"{prefix}joined")["delivered"] == 2000
    assert verify(f"{prefix}- --max-age none", input=joined)["delivered"] == 2000
    Path("cut").write_bytes(packed[:-5000])
    assert "cut short" in refusal(f"verify --key k.pub {prefix}cut")
    rng = random.Random(1)
    for _ in range(10):
        Path("damaged").write_bytes(c.flip(packed, rng.randrange(20, len(packed))))
        sigcast(f"verify --key k.pub {prefix}damaged", status=(0, 1, 2))


@pytest.mark.parametrize("form", ["out.pcap", "lines:out.txt"])
@pytest.mark.parametrize("extension", PACKERS)
def test_a_compressed_file_is_continued(form, extension):
    for line in (b"one\n", b"two\n"):
        sign(f"lines:- {form}.{extension}", input=line)
    assert delivered(f"--whole {form}.{extension}") == b"onetwo"
    assert len(list(Path().glob("out.*"))) == 1


def test_a_rotated_log_verifies_against_its_manifests():
    Path("app.log").write_text("one\ntwo\n")
    sign("lines:app.log lines:copy.log --detached lines:app.sig")
    tool("gzip app.log app.sig")
    assert delivered("--detached lines:app.sig.gz lines:app.log.gz") == b"onetwo"


@pytest.mark.parametrize(
    "packer, command",
    [("xz", "xz -d"), ("lzma", "xz -d"), ("bzip2", "bzip2 -d"), ("lz4 -l", "lz4 -d")],
)
def test_another_archive_is_named_with_its_command(packer, command):
    Path("in").write_bytes(tool(f"{packer} -c", input=c.pcap(c.frames_of(SENT))))
    for arguments in ("sign --key k.key in out", "verify --key k.pub lines:in", "inspect in"):
        assert f"`{command}`" in refusal(arguments)


def test_a_capture_in_another_form_is_named_with_its_command():
    c.write("in.pcap", SENT)
    tool("tar -czf tgz in.pcap")
    tool("editcap -F nokiapcap in.pcap nokia")
    Path("joined").write_bytes(2 * Path("in.pcap").read_bytes())
    Path("long").write_bytes(tool("zstd --long=30", input=Path("in.pcap").read_bytes()))
    for name, command in [
        ("tgz", "tar -xf"),
        ("nokia", "editcap -F pcapng"),
        ("joined", "mergecap -a"),
        ("long", "zstd -d --long=31"),
    ]:
        assert f"`{command}`" in refusal(f"sign --key k.key {name} out")


def test_frames_are_numbered_as_wireshark_numbers_them():
    call = c.block(0x204, struct.pack("<HQQIH", 0, 1, 1, 22, 1))
    Path("in").write_bytes(c.section() + c.interface() + call + c.enhanced(w.frame(PACKETS[2])))
    sign("in signed")
    number = tool("tshark -nr signed -Y udp -T fields -e frame.number").decode().strip()
    assert number == "2"
    sigcast(f"evidence export --key k.pub signed --frame {number} proof")


def test_frames_without_a_time_have_no_age():
    frame = w.frame(PACKETS[2])
    Path("in").write_bytes(
        c.section() + c.interface() + c.block(3, struct.pack("<I", len(frame)) + frame)
    )
    sign("in signed")
    assert "frame 1 has no time" in refusal("verify --key k.pub --max-age 1h signed out")
    assert not Path("out").exists() and verify("signed")["delivered"] == 1


@pytest.mark.parametrize("mode", ["", "--detached {}.sig"])
def test_a_capture_of_several_named_streams(mode):
    # Some of so many names share their hint of one byte.
    names, records, shards = [f"feed-{number}" for number in range(40)], [], []
    for name in names:
        c.write("in", [name.encode()])
        sign(f"--stream {name} in {name} {mode.format(name)}")
        records += c.records(name)[1]
        shards += c.records(f"{name}.sig")[1] if mode else []
    Path("all").write_bytes(c.pcap([]) + b"".join(shards + records))
    flags = " ".join(f"--stream {name}" for name in names)
    assert delivered(f"{flags} all") == "".join(names).encode()
    report = verify(f"{flags.removeprefix('--stream feed-0')} all", status=1)
    assert report["delivered"] == 39
    sigcast(f"evidence export --key k.pub {flags} all --frame {len(shards + records)} proof")
    assert b"feed-39" in sigcast("evidence verify --key k.pub proof").stdout
    assert "more than once" in refusal(f"sign --key k.key {flags} in out")
