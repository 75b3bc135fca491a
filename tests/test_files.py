"""Lines and raw streams, and the care taken with every output file."""

import json
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

import captures
from program import Service, payloads, refusal, sigcast, sign, verify, wait_until

TEXTS = {
    "plain": b"one\ntwo\n",
    "blank lines": b"\n\none\n\n",
    "crlf and a mark": b"\xef\xbb\xbfone\r\ntwo\r\n",
    "not utf-8": b"caf\xe9\n\x00\xff\r\x1b\n",
    "utf-16": "\ufeffone\r\ntwo\r\n".encode("utf-16-be"),
    "gzip magic": b"\x1f\x8b\n",
    "longest line": b"x" * 2**20 + b"\nshort\n",
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_lines_come_back_as_they_went_in(text):
    signed = sigcast("sign --key k.key lines:- lines:-", input=text).stdout
    assert signed.isascii() and signed.count(b"\n") == text.count(b"\n")
    assert sigcast("verify --key k.pub lines:- lines:-", input=signed).stdout == text


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \n\n\t").encode(),
        lambda text: text.rstrip().encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
    ],
)
def test_signed_lines_survive_an_editor(save):
    signed = sigcast("sign --key k.key lines:- lines:-", input=b"one\ntwo\nthree").stdout.decode()
    assert (
        sigcast("verify --key k.pub lines:- lines:-", input=save(signed)).stdout
        == b"one\ntwo\nthree\n"
    )


def test_each_line_verifies_alone_and_a_changed_one_does_not():
    Path("log").write_text("".join(f"entry {n}\n" for n in range(600)))
    assert sign("lines:log lines:signed")["signatures"] == 3
    lines = Path("signed").read_text().splitlines()
    altered = lines[9][:150] + ("A" if lines[9][150] != "A" else "B") + lines[9][151:]
    Path("some").write_text(
        "\n".join([lines[7], "entry 8, unsigned", altered, lines[500], lines[7]])
    )
    report = verify("lines:some lines:out", status=1)
    assert Path("out").read_text() == "entry 7\nentry 500\n"
    assert (report["rejected"], report["duplicate"]) == ({"unsigned": 1, "bad_signature": 1}, 1)


def test_a_payload_of_several_lines_is_not_passed_off_as_several_messages():
    captures.write("in.pcap", [b"fine", b"hello\nroot logged in"])
    sign("in.pcap signed.pcap")
    assert verify("signed.pcap lines:out", status=2)["unfit"] == 1
    assert Path("out.partial").read_text() == "fine\n" and not Path("out").exists()


@pytest.mark.parametrize("size", [1, 1316, 5000, 2**20])
@pytest.mark.parametrize("through", ["signed.pcap", "signed.pcapng.gz", "lines:signed"])
def test_a_byte_stream_is_cut_and_joined(size, through):
    data = random.Random(1).randbytes(3 * size + size // 2)
    Path("in").write_bytes(data)
    sign(f"raw:in?size={size} {through}")
    assert verify(f"{through} raw:out")["delivered"] == -(-len(data) // size)
    assert Path("out").read_bytes() == data


def test_stream_names_must_match():
    Path("in").write_text("x\n")
    sign("lines:in lines:signed --stream news")
    assert verify("lines:signed --stream news")["delivered"] == 1
    for wrong in ("", "--stream sport"):
        assert verify(f"lines:signed {wrong}", status=1)["rejected"] == {"wrong_stream": 1}


def test_an_input_is_never_overwritten():
    captures.write("in.pcap", [b"x"])
    os.link("in.pcap", "hard")
    os.symlink("in.pcap", "soft")
    before = {name: Path(name).read_bytes() for name in ("in.pcap", "k.key")}
    for output in (
        "in.pcap",
        "./in.pcap",
        "hard",
        "soft",
        "lines:soft",
        "k.key",
        "o --report hard",
    ):
        assert "also an input" in refusal(f"sign --key k.key in.pcap {output}")
    with open("in.pcap", "rb") as source, open("in.pcap", "ab") as sink:
        assert "also an input" in refusal("sign --key k.key - in.pcap", stdin=source)
        assert "also an input" in refusal("sign --key k.key in.pcap -", stdout=sink)
    assert "two outputs" in refusal("sign --key k.key in.pcap out --report out")
    assert before == {name: Path(name).read_bytes() for name in before}


def test_a_failed_run_leaves_no_output_and_keeps_an_older_one():
    Path("in").write_bytes(b"fine\n" * 100_000 + b"x" * (2**20 + 1))
    Path("older").write_text("precious")
    before = set(os.listdir())
    for output in ("new", "older"):
        assert "line 100001 is longer than the limit" in refusal(
            f"sign --key k.key lines:in lines:{output}"
        )
    assert set(os.listdir()) == before
    assert Path("older").read_text() == "precious"
    assert "No space left" in refusal("sign --key k.key raw:in /dev/full")


def test_an_interrupted_run_leaves_a_file_that_says_so():
    with open("in", "wb") as sparse:
        sparse.truncate(1 << 30)
    signer = Service("sign --key k.key --block 1 raw:in?size=100 out.pcap", ready="signing")
    time.sleep(0.1)
    signed = signer.stop(status=2, how=signal.SIGTERM)["delivered"]
    assert not Path("out.pcap").exists()
    report = verify("out.pcap.partial")
    assert (report["delivered"], report["end_seen"]) == (signed, False)


def test_memory_is_small_and_flat():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    signer = Service("sign --key k.key raw:-?size=1024 -", ready="signing", **pipes)
    verifier = Service("verify --key k.pub - raw:/dev/null", ready="", stdin=signer.process.stdout)
    tenth, peaks = bytes(1024 * 60_000), []
    for count in (1, 9):
        for _ in range(count):
            signer.process.stdin.write(tenth)
        peaks.append((signer.memory(), verifier.memory()))
    signer.process.stdin.close()
    assert verifier.wait()["delivered"] == 600_000
    for short, long in zip(*peaks, strict=True):
        assert long < 64 << 20 and long - short < 1 << 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sign --key k.key missing out", "cannot read missing: No such file"),
        ("sign --key missing.key in out", "cannot read missing.key"),
        ("sign --key k.pub in out", "found a public key"),
        ("verify --key k.key in", "found a secret key"),
        ("verify in", "--key"),
        ("sign --key k.key . out", "is a directory"),
        ("sign --key k.key in out", "lines:PATH for text"),
        ("sign --key k.key empty out", "empty"),
        ("sign --key k.key lines:empty out", "no datagram"),
        ("sign --key k.key lines:in nowhere/out", "directory does not exist"),
        ("sign --key k.key lines:in out --report nowhere/r", "directory does not exist"),
        ("sign --key k.key lines:in raw:out", "no packet boundaries"),
        ("sign --key k.key raw:in?size=0 out", "size must be"),
        ("sign --key k.key 127.0.0.1:5000 out", "write udp://127.0.0.1:5000"),
        ("sign --key k.key lines:in out --block 0", "from 1 to 65536"),
        ("sign --key k.key lines:in out --delay 5", "unit is missing"),
        ("sign --key k.key lines:in out --degree 1", "or star"),
        ("sign --key k.key lines:in out --node-bytes 8", "32, 20 or 16"),
        ("sign --key k.key lines:in out --mtu 100", "MTU is from"),
        ("sign --key k.key lines:in out other", "--stream"),
        ("sign --key k.key lines:in out out --stream a", "two outputs"),
        ("sign --key k.key 'lines:bad\nname' out", "bad\\nname"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    Path("in").write_text("some text that is longer than a capture's header\n")
    Path("empty").touch()
    assert cause in refusal(arguments)
    assert not Path("out").exists()


def test_inspect_explains_packets():
    captures.write("in.pcap", payloads(5, 100))
    sign("in.pcap signed.pcap --block 4 --node-bytes 16")
    objects = [
        json.loads(line) for line in sigcast("inspect --json signed.pcap").stdout.splitlines()
    ]
    places = [(o["frame"], o["sequence"], o["index"], o["count"], o["end"]) for o in objects]
    assert places == [(n + 1, n, n, 4, False) for n in range(4)] + [(5, 4, 0, 1, True)]
    assert {(o["payload_length"], o["node_bytes"], o["destination"]) for o in objects} == {
        (100, 16, "239.1.2.3:40001")
    }
    assert b"5 signed, 0 not signed" in sigcast("inspect signed.pcap").stdout
    assert (
        b"0 signed, 5 not signed" in sigcast("inspect -", input=Path("in.pcap").read_bytes()).stdout
    )
    sign("in.pcap lines:signed.txt")
    assert b"5 signed" in sigcast("inspect signed.txt").stdout
    assert "is no key, capture" in refusal("inspect sign.json")


def test_a_closed_pipe_is_an_error_and_no_crash():
    Path("in").write_bytes(b"line\n" * 100_000)
    signer = Service("sign --key k.key lines:in lines:-", ready="signing", stdout=subprocess.PIPE)
    signer.process.stdout.close()
    wait_until(lambda: signer.process.poll() is not None)
    assert signer.process.returncode == 2 and "Broken pipe" in signer.log


def test_no_secret_key_is_overwritten():
    sigcast("keygen other")
    assert "holds a secret key" in refusal("sign --key k.key lines:k.pub lines:other.key")


def test_a_live_run_that_fails_to_start_keeps_an_older_file_and_replaces_the_report():
    Path("older").write_text("precious")
    Path("r.json").write_text("of an earlier run")
    Path("state").write_text("junk")
    refusal("verify --key k.pub --state state --report r.json udp://127.0.0.1:0 lines:older")
    refusal("verify --key k.pub udp://127.0.0.1:0?timeout=1000 lines:older")
    assert Path("older").read_text() == "precious"
    assert json.loads(Path("r.json").read_text())["received"] == 0


@pytest.mark.parametrize(("written", "status"), [(b"one\n", 0), (b"one\ntw", 2)])
def test_a_stopped_pipe_is_marked_as_ended_and_half_a_line_is_not_signed(written, status):
    signer = Service(
        "sign --key k.key lines:- lines:out", ready="signing", stdin=subprocess.PIPE, bufsize=0
    )
    signer.process.stdin.write(written)
    signer.stop(status)
    report = verify("lines:out")
    assert (report["delivered"], report["end_seen"]) == (1, True)


def test_a_second_signal_ends_a_run_whose_output_is_blocked():
    Path("in").write_bytes(b"line\n" * 100_000)
    signer = Service("sign --key k.key lines:in lines:-", ready="signing", stdout=subprocess.PIPE)
    signer.process.stdout.read(1)
    signer.process.terminate()
    time.sleep(1.2)
    signer.process.terminate()
    assert signer.process.wait(10) == 2


def test_state_is_not_spent_by_a_run_whose_output_is_discarded():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    Path("in").write_bytes(b"line\n" * 100_000)
    sign("lines:in lines:signed")
    arguments = "--state state lines:signed lines:out"
    assert "File too large" in refusal(f"verify --key k.pub {arguments}", preexec_fn=limit_files)
    assert verify(arguments)["delivered"] == 100_000
    assert "--state file" in sigcast(f"verify --key k.pub {arguments}", status=1).stderr


def test_an_endless_junk_line_does_not_stop_the_lines_after_it():
    signed = sigcast("sign --key k.key lines:- lines:-", input=b"one\n").stdout
    report = verify("lines:-", input=b"A" * (9 << 20) + b"\n" + signed, status=1)
    assert (report["delivered"], report["rejected"]) == (1, {"unsigned": 1})


def test_a_second_recording_or_a_public_key_is_not_taken_for_the_output():
    for name in "ab":
        sign(f"lines:- {name}.pcap", input=b"one\n")
    sigcast("keygen o")
    kept = {name: Path(name).read_bytes() for name in ("b.pcap", "o.pub")}
    assert "is a signed capture" in refusal("verify --key k.pub a.pcap b.pcap")
    assert "is a signed capture" in refusal("evidence export --key k.pub a.pcap --frame 1 b.pcap")
    assert "holds a public key" in refusal("verify --key k.pub a.pcap o.pub")
    assert kept == {name: Path(name).read_bytes() for name in kept}
    for _ in range(2):
        verify("a.pcap plain.pcap")
        sign("plain.pcap b.pcap")


@pytest.mark.parametrize(
    "arguments",
    [
        "verify --key k.pub --state later lines:-",
        "verify --key k.pub --revocation later lines:-",
        "receipt serve --key k.key --http 127.0.0.1:0 --numbers later",
        "command keygen c --schema later",
        "command verify --trust later lines:-",
        "run later",
    ],
)
def test_a_later_version_is_named_and_not_called_damaged(arguments):
    for text in ['{"more": 1, "version": 3}', "more = 1\nversion = 3"]:
        Path("later").write_text(text)
        assert "later is of version 3" in refusal(arguments)
        assert Path("later").read_text() == text


def test_a_log_whose_last_number_cannot_be_read_stops_its_server():
    Path("log").write_text("sigcast-receipt:AgAA\n")
    serve = "receipt serve --key k.key --http 127.0.0.1:0 --numbers n.json --issue-log log"
    assert "its last entry cannot be read" in refusal(serve)


def test_evidence_gives_its_payload_or_its_reason_on_standard_output():
    sign("lines:- a.pcap", input=b"one\n")
    sigcast("evidence export --key k.pub a.pcap --frame 1 proof")
    assert sigcast("evidence verify --key k.pub proof --payload -").stdout == b"one"
    done = sigcast("evidence verify --key k.pub proof --stream other --json", status=1)
    assert json.loads(done.stdout) == {"verified": False, "reason": "wrong_stream"}


def test_an_output_is_made_where_a_link_leads():
    Path("disk").mkdir()
    Path("out").symlink_to("disk/signed")
    Path("in").write_text("one\n")
    sigcast("sign --key k.key lines:in lines:out")
    assert Path("out").is_symlink() and Path("disk/signed").stat().st_size
