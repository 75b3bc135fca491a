"""`sigcast log sign --follow`: rotations, kills, forward-secure keys, and the issue log."""

import os
import random
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from logs import Follower, append, check, files, numbered, segments, sign, wait_for_signed
from program import Service, need, refusal, sigcast, tool, wait_until
from receipts import Server

LOG = Path("app.log")
QUICK = "--forward --period 100ms --lifetime 10m --no-seals"


def test_lines_of_the_downtime_are_late_and_others_are_not():
    follower = Follower()
    assert "another signer" in sign(status=2).stderr
    wait_until(lambda: "not there yet" in follower.log and segments())
    time.sleep(0.5)
    append(numbered(1, 3))
    wait_for_signed(3)
    follower.kill()
    append(numbered(4, 5))
    follower = Follower()
    wait_for_signed(5)
    append(b"last\n")
    follower.stop()
    late = [(each["line"], each["count"]) for each in check()["findings"]]
    assert late == [(4, 2)] and check()["signed"] == 6


def test_a_writer_may_go_on_in_the_renamed_file():
    follower = Follower()
    with open(LOG, "ab", buffering=0) as writer:
        writer.write(numbered(1, 3))
        wait_for_signed(3)
        LOG.rename("app.log.1")
        LOG.touch()
        writer.write(numbered(4, 6) + b"half")
        wait_for_signed(6)
        writer.write(b" more")
    tool("gzip app.log.1")
    append(numbered(1, 2, "new"))
    wait_for_signed(9)
    follower.stop()
    assert check()["found"] == [] and "error" not in follower.log


def test_copytruncate_keeps_the_chain_and_the_lines_that_it_loses_are_missing():
    follower = Follower()
    append(numbered(1, 3))
    wait_for_signed(3)
    follower.process.send_signal(signal.SIGSTOP)
    append(numbered(4, 5))
    shutil.copy(LOG, "app.log.1")
    LOG.write_bytes(numbered(6, 20))
    follower.process.send_signal(signal.SIGCONT)
    wait_for_signed(20)
    assert check()["found"] == [] and "error" not in follower.log

    shutil.copy(LOG, "app.log.2")
    append(numbered(21, 22))
    wait_for_signed(22)
    LOG.write_bytes(numbered(23, 24))
    wait_until(lambda: "missing" in follower.log)
    follower.stop(1)
    report = check(status=1)
    assert report["found"] == [("missing", "app.log.2", 16, 2)] and report["signed"] == 22


@pytest.mark.parametrize("how", ["in place", "by another file"])
def test_an_edit_under_a_running_signer_is_told_and_not_signed(how):
    append(numbered(1, 300))
    follower = Follower()
    wait_for_signed(300)
    if how == "in place":
        with open(LOG, "r+b") as log:
            log.write(b"LINE")
    else:
        tool("sed -i 1s/line/LINE/ app.log")
    wait_until(lambda: "app.log:1: changed" in follower.log)
    append(b"later\n")
    follower.stop(1)
    report = check(status=1)
    assert report["found"] == [("changed", "app.log", 1, 1)] and report["signed"] == 300


def test_a_signer_whose_signatures_are_deleted_stops():
    append(b"one\n")
    follower = Follower()
    wait_for_signed(1)
    shutil.rmtree("app.log.sigcast")
    append(b"two\n")
    follower.wait(2)
    assert "deleted under the signer" in follower.log


def test_run_signs_many_logs_and_takes_more_at_a_reload():
    config = Path("logs.toml")
    config.write_text('[log]\nkey = "k.key"\nfiles = ["app.log"]\nheartbeat = "1s"\n')
    assert "1 log" in sigcast("run --check logs.toml").stderr and files() == []
    follower = Follower(command="run logs.toml")
    append(b"one\n")
    append(b"other\n", "b.log")
    wait_for_signed(1)
    size = segments()[-1].stat().st_size
    wait_until(lambda: segments()[-1].stat().st_size > size)
    for text, said in [('"*.log"', "is a pattern"), ('"app.log", "b.log"', "following 2 logs")]:
        config.write_text(f'[log]\nkey = "k.key"\nfiles = [{text}]\n')
        follower.process.send_signal(signal.SIGHUP)
        wait_until(lambda said=said: said in follower.log)
    follower.stop()
    assert sigcast("log verify --key k.pub app.log b.log").stderr.count("is intact") == 2


def test_a_thief_of_the_key_file_cannot_rewrite_or_cut_and_carry_on():
    sigcast(f"keygen f {QUICK}")
    follower = Follower("app.log --heartbeat 1s", "f")
    append(numbered(1, 3))
    wait_for_signed(3, "f")
    shutil.copytree("app.log.sigcast", "early")
    append(b"the break-in\n")
    wait_for_signed(4, "f")
    # A stall and a downtime that are longer than the heartbeat are both bridged.
    follower.process.send_signal(signal.SIGSTOP)
    time.sleep(1.5)
    follower.process.send_signal(signal.SIGCONT)
    append(b"later\n")
    wait_for_signed(5, "f")
    follower.kill()
    time.sleep(1.5)
    sign("app.log --heartbeat 1s", "f")
    assert check(key="f")["found"] == []

    shutil.copy("f.key", "stolen.key")
    LOG.write_bytes(numbered(1, 3) + b"nothing happened\n")
    shutil.rmtree("app.log.sigcast")
    shutil.copytree("early", "app.log.sigcast")
    assert "the gap will fail" in sign(key="stolen", status=1).stderr
    assert check(key="f", status=1)["found"] == ["gap"]
    shutil.rmtree("app.log.sigcast")
    assert "started afresh" in sign(key="stolen").stderr
    assert check("--since 1h", key="f", status=1)["found"] == ["late_start"]


def test_a_forward_key_is_not_moved_on_without_its_logs():
    sigcast(f"keygen f {QUICK}")
    append(b"one\n")
    append(b"two\n", "b.log")
    sign("app.log b.log", "f")
    stored = Path("f.key").read_bytes()
    assert "b.log.sigcast, which would be left with a gap" in sign(key="f", status=2).stderr
    assert "left with a gap" in refusal("sign --key f.key lines:app.log lines:out")
    assert Path("f.key").read_bytes() == stored
    sigcast("revoke --key f.pub --from-period 0")
    assert check("--revocation f.revoked", key="f", status=1)["found"][0] == "revoked"


@pytest.mark.parametrize("is_replica", [False, True])
def test_no_line_of_an_issue_log_can_be_removed_unseen(is_replica):
    if is_replica:
        sigcast("receipt delegate --key k.key replica")
    for _ in range(2):
        server = Server("--issue-log issued", "replica.key" if is_replica else "k.key")
        assert [server.receipt()[0] for _ in range(2)] == [200, 200]
        server.stop()
    audit = "receipt verify-log --key k.pub issued"
    sigcast(audit)
    sigcast("log verify --key k.pub issued", status=int(is_replica))
    sigcast("log verify --key k.pub issued --trust-replicas")
    lines = Path("issued").read_text().splitlines(keepends=True)
    for kept in (lines[1:], lines[:-1], lines[::-1]):
        Path("issued").write_text("".join(kept))
        assert "issued:" in sigcast(audit, status=1).stderr
    Path("issued.1").write_text("".join(lines))
    Path("issued").write_text("".join(lines[1:]))
    Server("--issue-log issued").stop()
    Path("issued.1").unlink()
    assert "were signed before" in sigcast(audit, status=1).stderr
    shutil.rmtree("issued.sigcast")
    assert "--partial" in sigcast(audit, status=1).stderr
    sigcast(f"{audit} --partial")


@pytest.mark.load
@pytest.mark.parametrize("key", ["", QUICK], ids=["plain", "forward"])
def test_rsyslog_and_logrotate_with_a_signer_that_is_killed_at_random(key):
    need("rsyslogd", "logrotate")
    sigcast(f"keygen s {key}")
    here, rng = Path.cwd(), random.Random(18)
    Path("rsyslog.conf").write_text(
        'module(load="imuxsock" SysSock.Use="off")\n'
        f'input(type="imuxsock" Socket="{here}/socket" RateLimit.Interval="0" FlowControl="on")\n'
        f'action(type="omfile" file="{here}/app.log")\n'
    )
    command = ["rsyslogd", "-n", "-f", here / "rsyslog.conf", "-i", "NONE"]
    rsyslog = subprocess.Popen(command, cwd=here, stderr=subprocess.DEVNULL)
    Service.running.append(rsyslog)
    Path("logrotate.conf").write_text(
        f"{here}/app.log {{\n rotate 99\n create\n missingok\n compress\n delaycompress\n"
        f" postrotate\n  kill -HUP {rsyslog.pid}\n endscript\n}}\n"
    )
    os.chmod("logrotate.conf", 0o600)
    wait_until(Path("socket").exists)
    follower, sent = None, 0
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        for step in range(1, 61):
            for _ in range(rng.randrange(1, 200)):
                sent += 1
                sender.sendto(f"<14>test: message {sent}".encode(), "socket")
            time.sleep(rng.uniform(0.02, 0.25))
            if step % 8 == 0:
                tool("logrotate --force --state state logrotate.conf")
            if follower is None and rng.random() < 0.4:
                follower = Follower("app.log --heartbeat 1s", "s")
            elif follower and rng.random() < 0.15:
                follower.kill()
                assert "error" not in follower.log
                follower = None
    wait_until(lambda: f"message {sent}\n" in LOG.read_text())
    rsyslog.terminate()
    rsyslog.wait()
    (follower or Follower("app.log", "s")).stop()
    report = check(key="s")
    assert report["found"] == [] and report["signed"] == sent and len(files("app.log*.gz")) == 6
    assert 0 < report["lines"]["late"] < sent
