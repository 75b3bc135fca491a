"""The Wireshark dissector under tshark, held against `sigcast inspect --json`."""

import gzip
import json
import os
import random
import re
import shutil
import struct
import subprocess
import tempfile
from base64 import b64decode
from datetime import datetime
from pathlib import Path

import captures as c
import groups as g
from evolving import keygen
from program import HUNG, ROOT, need, payloads, sigcast, sign

PLUGIN = ROOT / "packaging/wireshark/sigcast.lua"
TABLE = (ROOT / "docs/reference/wireshark.md").read_text().split("## Fields")[1].split("##")[0]
NAMES = re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\|[^|]+", TABLE, re.M)))
DECODE_AS = "-d udp.port==40001,sigcast"
NOBODY = 65534
TS = (b"\x47\x1f\xff\x10" + b"\xff" * 184) * 7
RTP = b"\x80\x21\x00\x07" + bytes(8)


def tshark(arguments, capture=b""):
    """With the plugin installed as a user would. Some versions load no Lua script for root."""
    need("tshark")
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    # pytest's own directories are closed to other users.
    with tempfile.TemporaryDirectory() as home:
        plugins = Path(home, ".local/lib/wireshark/plugins")
        plugins.mkdir(parents=True)
        shutil.copy(PLUGIN, plugins)
        Path(home, "in").write_bytes(capture)
        for path in [Path(home), *Path(home).rglob("*")]:
            path.chmod(0o755)
        done = subprocess.run(
            ["tshark", *arguments.split()],
            cwd=home,
            env={"HOME": home, "PATH": os.environ["PATH"]},
            capture_output=True,
            timeout=HUNG,
            **user,
        )
    assert done.returncode == 0 and b"Lua" not in done.stderr, done.stderr
    return done.stdout.decode()


def dissect(capture, options="", more=""):
    """For each frame, every field's values. No frame may have raised a Lua error."""
    names = [f"sigcast.{name}" for name in NAMES]
    names += ["frame.protocols", "_ws.lua.error", "_ws.expert.message", *more.split()]
    columns = " ".join(f"-e {name}" for name in names)
    frames = json.loads(tshark(f"-n -r in {options} -T json {columns}", capture))
    rows = [
        {name.removeprefix("sigcast."): each for name, each in frame["_source"]["layers"].items()}
        for frame in frames
    ]
    assert not [row for row in rows if "_ws.lua.error" in row or "Lua Error" in str(row)]
    return rows


def inspect(capture):
    Path("seen.pcap").write_bytes(capture)
    return [json.loads(line) for line in sigcast("inspect --json seen.pcap").stdout.splitlines()]


def types(rows):
    return [" ".join(row.get("type", [])) for row in rows]


def assert_agree(rows, objects):
    for row, claims in zip(rows, objects, strict=True):
        assert ("malformed" in row) == (claims["type"] == "malformed"), (row, claims)
        claims = claims | {f"piece.{key}": n for key, n in (claims.get("piece") or {}).items()}
        assert claims["type"] != "packet" or ("piece.index" in row) == bool(claims["piece"])
        for key in claims.keys() - {"frame", "length", "time", "source", "destination", "piece"}:
            if claims[key] is None:
                assert key not in row, (key, row, claims)
                continue
            (shown,), wanted = row[key], claims[key]
            if key == "signed_at":
                # Neither side has a date for every number.
                if not re.match(r"[1-8]\d{3}-", wanted):
                    continue
                wanted = datetime.fromisoformat(wanted).replace(tzinfo=None)
                shown = datetime.strptime(shown.removesuffix("000 UTC"), "%b %d, %Y %H:%M:%S.%f")
            elif isinstance(wanted, bool):
                shown = shown in ("1", "True")
            else:
                wanted = "0" if wanted == "star" else str(wanted)
            assert shown == wanted, (key, row, claims)


def capture_of(datagrams, **options):
    return c.pcap(c.frames_of(datagrams), **options)


def apart(datagrams):
    """Each in a flow of its own, so that none vouches for another."""
    addresses = (f"10.1.{n // 256}.{n % 256}" for n in range(len(datagrams)))
    return [c.frames_of([each], to=to)[0] for each, to in zip(datagrams, addresses, strict=True)]


def signed(sent, options=""):
    c.write("in.pcap", sent)
    sign(f"{options} in.pcap out.pcap")
    return c.datagrams("out.pcap")


def vectors(name):
    return json.loads((ROOT / f"docs/vectors/{name}.json").read_text())


def commands():
    return [bytes.fromhex(each["datagram"]) for each in vectors("commands")["commands"]]


def marks():
    packets = vectors("runs")["packets"]
    return [bytes.fromhex(each["packet"]) for each in packets if each["result"] == "mark"]


def repairs():
    return [bytes.fromhex(each) for each in vectors("runs")["repaired"]["repairs"]]


def group_packets():
    return [bytes.fromhex(packet) for packet in vectors("group")["packets"].values()]


def tunnelled(packet, count=1, name=b"name"):
    size = -(-len(packet) // count)
    return [bytes([0xE3, n, count]) + name + packet[n * size :][:size] for n in range(count)]


def damaged(rng, data, places):
    changed = bytearray(data)
    for at in rng.sample(places, rng.randint(1, 2)):
        if at < len(changed):
            near = (changed[at] + rng.choice([-1, 1])) % 256
            changed[at] = rng.choice([0, 1, 255, near, near, rng.randrange(256)])
    return bytes(changed)


def test_every_kind_of_datagram_is_found_and_shown_as_inspect_shows_it():
    found = commands() + marks() + repairs()
    for degree, width in [(2, 32), (2, 16), (3, 20), (63, 16), (64, 20), ("star", 32)]:
        found += signed(
            payloads(70, range(40)), f"--degree {degree} --node-bytes {width} --mtu 9000"
        )
    found += signed(payloads(2, 4000))
    signed(payloads(300, 20), "--detached manifests.pcap")
    found += c.datagrams("manifests.pcap")
    keygen("--period 1h --lifetime 1d")
    found += signed(payloads(5, 50)) + signed(payloads(5, 50), "--period-key inline")
    # The vectors' marks are recognised by their date, which may still lie ahead.
    capture = c.pcap(apart(found), start=1_800_000_000)
    rows = dissect(capture, more="_ws.col.Info")
    assert_agree(rows, inspect(capture))
    shards = {f"{cargo}_shard" for cargo in ("manifest", "repair", "announcement", "seal")}
    assert set(types(rows)) == {"packet", "command"} | shards
    assert all("(not verified)" in str(row) for row in rows)
    assert [row["mark"] for row in rows if "mark" in row][:2] == [["start"], ["end"]]
    assert all(("run" in row) == (row["type"] == ["packet"]) for row in rows)


def test_version_1_is_shown_as_inspect_shows_it():
    flows = ROOT / "tests/released/0.1.0/flows"
    texts = [gzip.decompress(path.read_bytes()) for path in sorted(flows.glob("*.txt.gz"))]
    found = [b64decode(line) for text in texts for line in text.split()]
    pieces = gzip.decompress((flows / "pieces.pcap.gz").read_bytes())
    for capture, kinds in [
        (c.pcap(apart(found)), {"packet", "manifest_shard"}),
        (pieces, {"packet"}),
    ]:
        rows = dissect(capture)
        assert_agree(rows, inspect(capture))
        assert set(types(rows)) == kinds
        assert not [row for row in rows if "run" in row or "mark" in row]


def test_a_mark_that_breaks_a_rule_is_shown_with_the_reason():
    packets = {each["name"]: bytes.fromhex(each["packet"]) for each in vectors("runs")["packets"]}
    cases = [
        (packets["mark of an unknown kind"], "its mark is of an unknown kind"),
        (packets["mark with a payload id"], "its mark has a payload id"),
        (packets["mark with a payload"], "its mark has a payload"),
        (packets["mark in version 1"], "its piece fields disagree"),
    ]
    rows = dissect(capture_of(each for each, _ in cases), DECODE_AS)
    assert [row["_ws.expert.message"] for row in rows] == [
        [f"Malformed: {why}"] for _, why in cases
    ]


def test_damaged_datagrams_are_judged_as_inspect_judges_them():
    rng = random.Random(1)
    sound = [bytes.fromhex(each["packet"]) for each in vectors("flow")["vectors"]] + commands()
    sound += [bytes.fromhex(each["packet"]) for each in vectors("runs")["packets"]] + repairs()
    for manifest in vectors("detached")["manifests"]:
        sound += [bytes.fromhex(shard) for shard in manifest["shards"][::3]]
    places = [0, 1, 8, *range(24, 44)]
    found = sound + [damaged(rng, each, places) for each in sound * 25]
    found += [each[: rng.randint(0, len(each))] for each in sound * 5]
    found += [each + bytes(1200) for each in sound]
    # UDP hands on no empty datagram, and inspect knows no tunnel.
    found = [each for each in found if each[:1] not in (b"", b"\xe3")]
    objects = inspect(capture_of(found))
    for at, each in enumerate(found):
        # inspect calls a damaged shard or command unsigned, and asks for no command's signature.
        is_ours = re.match(rb"\xe1SC[MRAS]|\xe2SC", each)
        is_short = objects[at]["type"] == "command" and len(each) < 38 + 256
        if is_short or (is_ours and objects[at]["type"] == "unsigned"):
            objects[at] = {"type": "malformed"}
    rows = dissect(capture_of(found), DECODE_AS)
    assert_agree(rows, objects)
    kinds = ["malformed", "packet", "manifest_shard", "repair_shard", "unsigned"]
    assert min(map(types(rows).count, kinds)) > 20


def test_trailers_sound_and_damaged_are_shown_as_inspect_shows_them():
    g.create("alice")
    sound, rng = group_packets(), random.Random(2)
    for options in ["--block 7 --nat", "--window 3"]:
        sound += g.sign("alice", g.packets() * 7, options=options)
    # With room for any trailer, since inspect lets one overlap the IP header.
    roomy = [c.ipv4(bytes(1100) + each, protocol=253) for each in sound]
    found = sound + [damaged(rng, each, range(-17, 0)) for each in roomy * 6]
    frames = [
        c.ethernet(each, b"\x81\0\0\x01" * (n % 2)) + bytes(n % 3) for n, each in enumerate(found)
    ]
    for whole, to in [(sound[0][20:], "10.0.0.2"), (sound[0][20:], "fd00::2")]:
        for at, part, more in [(0, whole[:200], 1), (200, whole[200:], 0)]:
            if ":" in to:
                packet = c.ipv6(struct.pack(">BxHI", 17, at + more, 9) + part, to, 44)
            else:
                packet = c.ipv4(part, to, fragment=more << 13 | at // 8)
            frames.append(c.ethernet(packet))
    overlapping = c.ethernet(c.ipv4(sound[0][-390:], protocol=253))
    rows, objects = dissect(c.pcap([*frames, overlapping])), inspect(c.pcap(frames))
    assert rows.pop()["_ws.expert.message"] == ["Malformed: it is longer than its packet"]
    assert types(rows[-4:]) == ["", "group_packet"] * 2
    rows = [{"type": ["unsigned"]} | rows[claims["frame"] - 1] for claims in objects]
    assert len(rows) == len(found) + 2
    assert_agree(rows, objects)
    assert types(rows).count("malformed") > 20


def test_payloads_are_joined_and_handed_on():
    long = RTP + TS * 3
    pieces = signed([long])
    found = signed([TS, RTP + TS, b"text"]) + pieces[:0:-1] + pieces[1:2] + pieces[:1]
    # The second pass must find what the first one joined.
    rows = dissect(capture_of(found), "-2", "mp2t.pid rtp.seq")
    assert types(rows) == ["packet"] * len(found)
    assert [len(row.get("mp2t.pid", [])) for row in rows] == [7, 7, 0] + [0] * len(pieces) + [21]
    assert rows[1]["rtp.seq"] == rows[-1]["rtp.seq"] == ["7"]
    assert rows[2]["payload"] == [b"text".hex()]

    found = signed([b"\x80\x60\x00\x09" + bytes(20), b"\x8f\x60\x00\x0a" + bytes(8), RTP + TS])
    rows = dissect(capture_of(found), "-o sigcast.inner:rtp", "rtp.seq _ws.malformed")
    assert types(rows) == ["packet"] * 3
    assert [row["rtp.seq"] for row in rows] == [["9"], ["10"], ["7"]]
    assert "_ws.malformed" in rows[1] and "malformed" not in rows[1]


def test_a_tunnel_shows_its_packets_as_they_were_before_signing():
    g.create("alice")
    plain = [c.ipv4(g.tcp(port=9), "10.0.0.2", 6), c.ipv6(g.tcp(port=9), "fd00::2", 6)]
    four, six = g.sign("alice", plain)
    found = tunnelled(four) + tunnelled(six, 3)[::-1] + tunnelled(plain[0])
    found += [b"\xe3\x02\x02name!", b"\xe3\x00\x81name!", b"\xe3\x00\x01name"]
    found += tunnelled(four[:30] + four[31:])
    more = "tcp.len ip.checksum.status"
    rows = dissect(capture_of(found), "-2 -o ip.check_checksum:TRUE", more)
    piece, last = "tunnel_piece", "tunnel_piece group_packet"
    assert types(rows) == [
        last,
        piece,
        piece,
        last,
        piece,
        *["malformed"] * 3,
        f"{piece} malformed",
    ]
    assert [row.get("tcp.len") for row in rows[:5]] == [["4"], None, None, ["4"], ["4"]]
    assert rows[0]["ip.checksum.status"] == ["1", "1"]
    assert (rows[1]["piece.index"], rows[1]["piece.count"]) == (["2"], ["3"])
    inner = [row | {"type": row["type"][1:]} for row in (rows[0], rows[3])]
    assert_agree(inner, inspect(Path("signed.pcap").read_bytes()))


def test_a_tunnel_s_other_datagrams_are_shown_as_control():
    lengths = {1: 75, 2: 75, 3: 11, 5: 47, 7: 37, 8: 37}
    found = [bytes([0xE3, 0x82, kind]).ljust(length, b"\0") for kind, length in lengths.items()]
    rows = dissect(capture_of([*found, found[0][:-1], b"\xe3\x82\x09"]))
    assert types(rows) == ["tunnel_control"] * len(found) + ["malformed"] * 2


def test_damage_is_claimed_only_in_a_flow_that_was_recognised():
    one, two = signed(payloads(2, 100))
    found = [one[:60], one, one[:60], two, one[:60], b"other"]
    rows = dissect(capture_of(found), "-2")
    assert types(rows) == ["", "packet", "", "packet", "malformed", ""]
    assert rows[4]["_ws.expert.message"] == ["Malformed: it ends before its path does"]


def test_no_cut_or_mutation_raises_a_lua_error():
    rng, packets = random.Random(3), group_packets()
    found = signed([RTP + TS, TS * 2]) + commands()[:1] + tunnelled(packets[3], 2)
    found += [bytes.fromhex(vectors("detached")["manifests"][0]["shards"][0])]
    found += marks()[:1] + repairs()[:1]
    found += tunnelled(packets[0]) + tunnelled(c.ipv6(packets[0][20:]))
    nested = packets[0]
    for _ in range(300):
        nested = c.ipv4(c.udp(tunnelled(nested)[0]))
    ip = [c.ipv4(c.udp(each)) for each in found] + packets + [c.ipv6(packets[2][20:])]
    frames = [c.ethernet(each) for each in ip]
    cuts = [(frame, snap) for frame in frames for snap in [*range(34, 84), 110, len(frame) - 1]]
    places = [*range(14, 26), *range(38, 90), *range(-25, 0)]
    changed = [damaged(rng, frame, places) for frame in frames * 80]
    changed += [c.ethernet(c.ipv4(packets[0][-n:], protocol=253)) for n in range(4, 40)]
    changed += c.frames_of(tunnelled(packets[0][-n:])[0] for n in range(1, 60))
    capture = c.pcap([*changed, c.ethernet(nested)])
    capture += b"".join(c.pcap([frame], snap=snap)[24:] for frame, snap in cuts)
    rows = dissect(capture, DECODE_AS)[-len(cuts) :]
    for row, (frame, snap) in zip(rows, cuts, strict=True):
        if snap > 42 and frame in frames[: len(found)]:
            assert row["type"] == ["truncated"] and "truncated" in row and "malformed" not in row
    assert rows[49]["sequence"] == ["0"]


def test_random_datagrams_are_left_alone():
    rng = random.Random(4)
    firsts = [*range(0xC0, 0xE4), 0xE3] * 200
    rows = dissect(capture_of(bytes([first]) + rng.randbytes(900) for first in firsts))
    assert types(rows) == [""] * len(firsts)


def test_public_captures_are_left_alone():
    files = sorted(c.shared().glob("*.pcap*"))
    need("mergecap")
    subprocess.run(["mergecap", "-a", "-w", "all.pcapng", *files], check=True)
    rows = dissect(Path("all.pcapng").read_bytes(), "-o udp.try_heuristic_first:TRUE")
    assert len(rows) > 300 and set(types(rows)) == {""}


def test_the_page_lists_every_field():
    fields = re.findall(r"\tsigcast\.([\w.]+)\t", tshark("-G fields"))
    assert sorted(fields) == sorted(NAMES)
