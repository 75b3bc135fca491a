"""What was written stays: across restarts, rotations, slips of the hand and kills."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import captures as c
from program import ANY, Service, Tap, refusal, send, sigcast, sign, verify, wait_until

PIPE = {"ready": "signing", "stdin": subprocess.PIPE, "bufsize": 0}


def messages(name, count=20):
    return [f"{name} {n}".encode() for n in range(count)]


def delivered(source, **options):
    verify(f"--stream s {source} lines:delivered", **options)
    return Path("delivered").read_bytes().splitlines()


def holds(source, count):
    done = sigcast(f"verify --key k.pub --stream s --partial {source} lines:-", status=(0, 1, 2))
    return len(done.stdout.splitlines()) == count


def live_run(outputs, sent, source, total):
    signer = Service(f"sign --key k.key --stream s {ANY} {outputs}")
    send(sent, signer.port)
    wait_until(lambda: holds(source, total))
    return signer


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize(
    ("outputs", "sources"),
    [
        ("lines:audit day.pcap", ["lines:audit", "day.pcap --whole"]),
        ("day.pcapng", ["day.pcapng --whole"]),
        ("--detached lines:sig lines:log", ["lines:log --detached lines:sig"]),
        ("--detached m.pcap day.pcap", ["day.pcap --detached m.pcap --whole"]),
    ],
)
def test_a_restart_continues_every_file_and_its_run(outputs, sources, is_killed):
    first, second = messages("first"), messages("second")
    read = sources[-1].removesuffix(" --whole")
    signer = live_run(outputs, first, read, 20)
    signer.kill() if is_killed else signer.stop()
    live_run(outputs, second, read, 40).stop()
    for source in sources:
        assert delivered(source) == first + second
        assert verify(f"--stream s {source}")["whole"]["runs"] == 1


@pytest.mark.parametrize("output", ["lines:audit", "day.pcap"])
def test_a_torn_last_record_is_moved_out(output):
    name = output.removeprefix("lines:")
    live_run(output, messages("first"), output, 20).kill()
    os.truncate(name, os.path.getsize(name) - 7)
    live_run(output, messages("second"), output, 39).stop()
    assert delivered(f"{output} --whole") == messages("first")[:-1] + messages("second")
    assert os.path.getsize(f"{name}.torn") > 0


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.rstrip(b"\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.decode().encode("utf-16"),
    ],
)
def test_a_log_that_an_editor_has_saved_is_continued_with_all_its_lines(save):
    Path("in").write_text("1\n2\n3\n")
    sign("--stream s lines:in lines:log")
    Path("log").write_bytes(save(Path("log").read_bytes()))
    sign("--stream s lines:- lines:log", input=b"4\n")
    assert delivered("lines:log") == [b"1", b"2", b"3", b"4"]


@pytest.mark.parametrize("output", ["lines:log", "log", "log.pcapng"])
def test_payloads_whose_manifest_a_kill_has_prevented_are_moved_out(output):
    outputs, name = f"--detached lines:sig {output}", output.removeprefix("lines:")
    signer = live_run(f"--delay 1h {outputs}", [b"signed\n"], outputs, 1)
    send([b"unsigned"] * 3, signer.port)
    wait_until(lambda: Path(name).read_bytes().count(b"unsigned") == 3)
    signer.kill()
    live_run(outputs, [b"later"], outputs, 2).stop()
    assert delivered(f"{outputs} --whole") == [b"signed", b"later"]
    assert Path(f"{name}.torn").read_bytes().count(b"unsigned") == 3


@pytest.mark.parametrize("output", ["lines:log", "log", "log.pcapng.gz"])
@pytest.mark.parametrize("mishap", [os.remove, lambda name: os.truncate(name, 0)])
def test_a_file_that_is_deleted_or_emptied_begins_again(output, mishap):
    signer = live_run(output, [b"first"], output, 1)
    mishap(output.removeprefix("lines:"))
    send([b"second"], signer.port)
    signer.stop()
    assert delivered(f"{output} --partial") == [b"second"] and "while it was written" in signer.log


def test_a_log_that_an_editor_replaces_while_it_grows_loses_nothing():
    signer = live_run("lines:log", [b"first"], "lines:log", 1)
    subprocess.run(["sed", "-i", "s/$//", "log"], check=True)
    send([b"second"], signer.port)
    signer.stop()
    assert delivered("lines:log") == [b"first", b"second"]


def test_a_file_that_grows_is_not_replaced_by_another_signer():
    Path("in").write_text("other\n")
    signer = live_run("lines:log", [b"first"], "lines:log", 1)
    assert "being written by another" in refusal("sign --key k.key lines:in lines:log")
    signer.stop()
    assert delivered("lines:log") == [b"first"]


def test_the_detached_log_of_a_quiet_day_verifies():
    outputs = "--detached lines:sig lines:log"
    signer = live_run(outputs, [b"first"], outputs, 1)
    os.rename("log", "log.1")
    os.rename("sig", "sig.1")
    signer.process.send_signal(signal.SIGHUP)
    wait_until(lambda: os.path.exists("log") and os.path.exists("sig"))
    signer.stop()
    assert delivered("--detached lines:sig.1 lines:log.1") == [b"first"]
    assert delivered(outputs) == []


@pytest.mark.parametrize("change", ["--key other.key --stream s", "--key k.key --stream other"])
def test_a_file_of_another_key_or_stream_is_kept_under_another_name(change):
    sigcast("keygen other")
    live_run("lines:audit", messages("first"), "lines:audit", 20).stop()
    before = Path("audit").read_bytes()
    signer = Service(f"sign {change} {ANY} lines:audit")
    send([b"new"], signer.port)
    signer.stop()
    assert Path("audit.old").read_bytes() == before and "kept as audit.old" in signer.log


def test_a_verifier_continues_its_output_and_keeps_a_torn_line_apart():
    Path("out").write_text("earlier\ntor")
    verifier = Service(f"verify --key k.pub {ANY} lines:out")
    sign(f"lines:- {verifier.url}", input=b"later\n")
    wait_until(lambda: "later" in Path("out").read_text())
    verifier.stop()
    assert (Path("out").read_text(), Path("out.torn").read_text()) == ("earlier\nlater\n", "tor")


def test_a_pipe_is_signed_when_it_pauses_and_continued_after_a_kill():
    for count, line in enumerate([b"one\n", b"two\n"], 1):
        signer = Service("sign --key k.key --stream s lines:- lines:signed", **PIPE)
        signer.process.stdin.write(line)
        wait_until(lambda count=count: holds("lines:signed", count))
        signer.kill()
    sign("--stream s lines:- lines:signed", input=b"three\n")
    assert delivered("lines:signed") == [b"one", b"two", b"three"]


@pytest.mark.parametrize("later", [20, 0])
@pytest.mark.parametrize("output", ["lines:{}", "{}"])
def test_each_file_of_a_rotation_verifies_alone(output, later):
    signer = live_run(output.format("now"), messages("first"), output.format("now"), 20)
    os.rename("now", "before")
    signer.process.send_signal(signal.SIGHUP)
    wait_until(lambda: os.path.exists("now"))
    send(messages("second", later), signer.port)
    wait_until(lambda: holds(output.format("now"), later))
    signer.stop()
    assert delivered(output.format("before") + " --whole") == messages("first")
    report = verify(output.format("now") + " --whole --stream s")
    assert (report["delivered"], report["whole"]["holds"]) == (later, True)


def test_detached_lines_verify_with_the_line_feeds_that_were_signed():
    signer = Service(f"sign --key k.key --stream s --detached lines:sig {ANY} lines:log")
    send([b"<13>one\n", b"<13>two", b"<13>three\n"], signer.port)
    wait_until(lambda: holds("lines:log --detached lines:sig", 3))
    signer.stop()
    assert verify("--stream s lines:log --detached lines:sig")["delivered"] == 3


def test_no_output_replaces_a_file_of_another_kind():
    Path("in").write_text("one\n")
    sign("lines:in lines:signed.txt")
    sign("lines:in day.pcap")
    before = {name: Path(name).read_bytes() for name in ("signed.txt", "day.pcap")}
    assert "lines:signed.txt" in refusal("sign --key k.key lines:in signed.txt")
    assert "is a capture" in refusal("sign --key k.key lines:in lines:day.pcap")
    assert "signed lines" in refusal("verify --key k.pub day.pcap lines:signed.txt")
    assert before == {name: Path(name).read_bytes() for name in before}


def test_signed_lines_spare_a_plain_file():
    Path("in").write_text("one\n")
    Path("plain").write_text("precious\n")
    sign("lines:in lines:plain")
    assert Path("plain.old").read_text() == "precious\n"


@pytest.mark.parametrize("name", ["line:out.txt", "Lines:out.txt", "raws:out"])
def test_a_near_miss_of_a_prefix_is_an_error(name):
    refusal(f"sign --key k.key lines:- {name}", input=b"one\n")
    assert not os.path.exists(name)


def test_a_kill_leaves_nothing_hidden():
    with open("in", "wb") as sparse:
        sparse.truncate(1 << 30)
    signer = Service("sign --key k.key --block 1 raw:in?size=100 out.pcap", ready="signing")
    time.sleep(0.2)
    signer.kill()
    assert [name for name in os.listdir() if "partial" in name or name == "out.pcap"] == []


def test_a_clean_stop_marks_the_end_while_no_block_is_open():
    link = Tap()
    signer = Service(f"sign --key k.key --stream s {ANY} {link.url} day.pcap")
    send([b"one"], signer.port)
    link.wait_for(1)
    signer.stop()
    c.write("link.pcap", link.close())
    for recording in ("day.pcap", "link.pcap"):
        assert verify(f"--stream s {recording} --whole")["end_seen"]
