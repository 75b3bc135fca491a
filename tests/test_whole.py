"""An edited file does not pass, though all that is left in it is authentic."""

from pathlib import Path

import pytest

import captures as c
from program import payloads, sigcast, sign, verify

LINES = [f"line {n}\n".encode() for n in range(1000)]
EDITS = {
    "removed": (lambda lines: lines[:500] + lines[501:], "missing", 1),
    "head cut": (lambda lines: lines[300:], "missing", 300),
    "moved": (lambda lines: lines[:10] + lines[11:700] + [lines[10]] + lines[700:], "misplaced", 1),
    "swapped": (lambda lines: [lines[1], lines[0], *lines[2:]], "misplaced", 1),
}


def lines_of(path):
    return Path(path).read_bytes().splitlines(keepends=True)


def edit(path, change):
    Path(path).write_bytes(b"".join(change(lines_of(path))))


@pytest.fixture(params=["inline", "detached"])
def source(request):
    Path("in").write_bytes(b"".join(LINES))
    detached = "--detached lines:sig" if request.param == "detached" else ""
    sign(f"lines:in lines:log {detached}")
    assert verify(f"lines:log {detached}")["whole"]["holds"]
    return f"lines:log {detached}"


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_fails_and_what_is_authentic_is_delivered(source, name):
    change, flaw, count = EDITS[name]
    edit("log", change)
    report = verify(f"{source} lines:out", status=1)
    assert report["whole"][flaw] == count and report["rejected"] == {}
    assert sorted(lines_of("out")) == sorted(change(LINES))
    verify(f"{source} --partial", status=0 if flaw == "missing" else 1)


def test_a_cut_tail_fails_unless_part_is_asked_for(source):
    edit("log", lambda lines: lines[:512])
    said = sigcast(f"verify --key k.pub {source}", status=1).stderr
    assert ("488" if "detached" in source else "unfinished: still being written, or cut") in said
    assert verify(f"{source} --partial")["delivered"] == 512


def test_listed_lines_that_never_came_are_lost():
    Path("in").write_bytes(b"".join(LINES))
    sign("lines:in lines:log --detached lines:sig")
    edit("log", lambda lines: lines[600:])
    assert verify("lines:log --detached lines:sig", status=1)["lost"] == 600


def test_the_halves_of_two_runs_do_not_join():
    Path("in").write_bytes(b"".join(LINES))
    sign("lines:in lines:a")
    sign("lines:in lines:b")
    Path("joined").write_bytes(b"".join(lines_of("a")[:512] + lines_of("b")[512:]))
    report = verify("lines:joined", status=1)
    assert report["delivered"] == 1000
    assert (report["whole"]["missing"], report["whole"]["unfinished"]) == (512, 1)


def test_a_run_that_is_removed_from_a_continued_file_shows():
    for name in (b"first\n", b"second\n", b"third\n"):
        before = len(lines_of("log")) if Path("log").exists() else 0
        sign("lines:- lines:log", input=name * 3)
        if name == b"second\n":
            second = slice(before, len(lines_of("log")))
    assert verify("lines:log")["delivered"] == 9
    edit("log", lambda lines: lines[: second.start] + lines[second.stop :])
    assert verify("lines:log", status=1)["whole"]["missing"] == 3


def test_an_end_mark_alone_is_not_whole():
    sign("lines:- lines:log", input=b"".join(LINES[:10]))
    sign("lines:- lines:log", input=b"", status=(0, 2))
    edit("log", lambda lines: lines[-1:])
    assert verify("lines:log", status=1)["whole"]["missing"] == 10


def test_loss_in_a_capture_passes_unless_it_must_be_whole():
    c.write("in.pcap", payloads(1000, 100))
    sign("in.pcap out.pcap")
    verify("out.pcap --whole")
    c.rewrite("out.pcap", lambda records: records[:500] + records[501:])
    assert verify("out.pcap")["lost"] == 1
    assert verify("out.pcap --whole", status=1)["whole"]["missing"] == 1


def test_a_pipe_with_no_limit_on_age_must_be_whole():
    signed = sigcast("sign --key k.key lines:- lines:-", input=b"".join(LINES)).stdout
    verify("--max-age none lines:-", input=signed)
    verify("--max-age none lines:-", input=signed.split(b"\n", 1)[1], status=1)


def test_an_earlier_run_after_a_long_one_is_delivered():
    c.write("early.pcap", payloads(100, 8))
    c.write("late.pcap", payloads(68_000, 8))
    sign("early.pcap a.pcap --block 1")
    sign("late.pcap b.pcap --block 1")
    c.write("merged.pcap", c.datagrams("b.pcap") + c.datagrams("a.pcap"))
    assert verify("merged.pcap")["delivered"] == 68_100


@pytest.mark.parametrize("node_bytes", [16, 32])
def test_each_stream_of_a_capture_is_held_to_its_end(node_bytes):
    ports = [5000 + n % 3 for n in range(9)]
    frames = [c.ethernet(c.ipv4(c.udp(b"x", port))) for port in ports]
    Path("in.pcap").write_bytes(c.pcap(frames))
    sign(f"in.pcap out.pcap --node-bytes {node_bytes}")
    assert verify("out.pcap --whole")["delivered"] == 9
    c.rewrite("out.pcap", lambda records: records[:6] + records[7:])
    assert not verify("out.pcap --whole", status=1)["whole"]["holds"]


def test_a_capture_that_is_stripped_of_every_payload_is_not_whole():
    Path("in").write_bytes(b"".join(LINES))
    sign("lines:in payloads.pcap --detached manifests.pcap")
    report = verify("--whole manifests.pcap", status=1)
    assert (report["lost"], report["whole"]["missing"]) == (1000, 1000)
