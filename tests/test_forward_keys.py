"""A forward-secure key's file, as its signer evolves it."""

import json
import os
import random
import resource
import shutil
import signal
import time
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path

import pytest

import captures as c
from evolving import clock, keygen, secret_bytes, stored_period
from program import ANY, Service, Tap, refusal, send, sigcast, sign, tool, verify, wait_until
from reference.flow import Reader

pytestmark = pytest.mark.load

FAST = "--period 20ms --lifetime 2m --no-seals"


def signer(options="", **more):
    tap = Tap()
    return Service(f"sign --key k.key {options} {ANY} {tap.url}", **more), tap


def sign_line(options="", to="s", **more):
    return sign(f"{options} lines:- lines:{to}", input=b"line\n", **more)


def test_an_idle_signer_evolves_and_shuts_out_a_second():
    keygen(FAST)
    first, _ = signer()
    start = stored_period()
    wait_until(lambda: stored_period() > start + 5)
    os.symlink("k.key", "alias.key")
    for name in ("k.key", "alias.key"):
        assert "another" in refusal(f"sign --key {name} lines:- lines:s", input=b"line\n")
    first.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in first.log)
    assert os.stat("k.key").st_mode & 0o777 == 0o600


def test_a_kill_at_any_instant_leaves_one_usable_key():
    keygen("--period 10ms --lifetime 2m --no-seals")
    rng, periods, tap = random.Random(1), [], Tap()
    for _ in range(25):
        victim = Service(f"sign --key k.key {ANY} {tap.url}")
        time.sleep(rng.random() / 50)
        victim.kill()
        periods.append(stored_period())
    assert periods == sorted(set(periods))
    Path("k.key.new").write_text("half a key")
    sign_line()
    assert verify("lines:s")["delivered"] == 1
    assert {str(path) for path in Path().glob("k.key*")} == {"k.key", "k.key.lock"}


def test_a_stolen_file_holds_nothing_that_leads_to_an_earlier_period():
    keygen("--period 1h --lifetime 64h")
    shutil.copy("k.key", "original.key")
    sign_line(env=clock("+37.5h"))
    assert stored_period() == 37

    def leaves(seed, height):
        children = (
            sha256(b"sigcast/1/forward-seed\0" + bytes([n]) + seed).digest() for n in (0, 1)
        )
        return [seed] if height == 0 else [x for c in children for x in leaves(c, height - 1)]

    for original, stolen in zip(secret_bytes("original.key"), secret_bytes(), strict=True):
        reader = Reader(original[1:])
        fields = [reader.take(reader.number(4)) for _ in range(6)]
        seeds = [fields[5][at : at + 32] for at in range(0, 7 * 32, 32)]
        subtrees = [(fields[3], 0), (seeds[6], 0), *((seeds[h], h) for h in range(1, 6))]
        periods = [leaf for seed, height in subtrees for leaf in leaves(seed, height)]
        nodes = {n for seed, h in subtrees for depth in range(h + 1) for n in leaves(seed, depth)}
        held = [node for node in nodes if node in stolen]
        reached = {leaf for node in held for height in range(7) for leaf in leaves(node, height)}
        assert [leaf in reached for leaf in periods] == [n >= 37 for n in range(64)]

    assert "clock has gone back" in refusal("sign --key k.key lines:- lines:t", input=b"old\n")


@pytest.mark.parametrize(
    ("offset", "cause"),
    [("-1d", "clock has gone back"), ("+8d", "--max-jump"), ("+10y", "expired")],
)
def test_a_wrong_clock_at_the_start_destroys_nothing(offset, cause):
    keygen()
    before = Path("k.key").read_bytes()
    assert cause in refusal("sign --key k.key lines:- lines:s", input=b"x\n", env=clock(offset))
    assert Path("k.key").read_bytes() == before


def test_no_line_of_a_key_is_shown_as_a_packet():
    keygen()
    sigcast("sign --key k.key lines:- lines:s", input=b"x\n")
    # A key's line is rarely a packet, so real ones stand in for it.
    begin, rest = Path("k.key").read_bytes().split(b"\n", 1)
    Path("after.key").write_bytes(Path("k.key").read_bytes() + Path("s").read_bytes())
    assert stored_period("after.key") == stored_period()
    Path("inside.key").write_bytes(begin + b"\n" + Path("s").read_bytes() + rest)
    tool("gzip -k inside.key")
    for name in ("inside.key", "inside.key.gz"):
        assert sigcast(f"inspect --json {name}", status=2).stdout == b""


def test_downtime_is_caught_up_with_and_the_end_is_foretold():
    keygen()
    done = sigcast(
        "sign --key k.key --max-jump 30d lines:- lines:s", input=b"x\n", env=clock("+29d")
    )
    assert "ends in" in done.stderr and stored_period() == 29 * 24
    assert verify("lines:s")["sealed"] == 1


def test_a_key_that_ends_is_erased_and_stops_its_signer():
    keygen("--period 100ms --lifetime 1500ms")
    running, tap = signer()
    while running.process.poll() is None:
        send([b"x"], running.port)
        time.sleep(0.01)
    running.wait(2)
    c.write("sent.pcap", tap.close())
    assert verify("sent.pcap")["unsealed"] == 0
    assert "its end" in running.log and stored_period() == 15
    assert "expired" in refusal("sign --key k.key lines:- lines:s", input=b"x\n")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 3],
        lambda text: text[: text.index("-----BEGIN SIGCAST SEALING")],
        lambda text: text[text.index("-----BEGIN SIGCAST SEALING") :],
        lambda text: text[:500] + ("A" if text[500] != "A" else "B") + text[501:],
        lambda text: "",
    ],
)
def test_a_damaged_file_is_refused_and_left_alone(damage):
    keygen()
    damaged = damage(Path("k.key").read_text())
    Path("k.key").write_text(damaged)
    assert "k.key" in refusal("sign --key k.key lines:- lines:s", input=b"x\n", env=clock("+3h"))
    assert Path("k.key").read_text() == damaged


def test_a_file_that_cannot_be_written_stops_the_signer():
    keygen("--period 50ms --lifetime 1m")
    running, _ = signer(restore_signals=False)
    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    running.wait(2)
    assert "could not be erased" in running.log and not Path("k.key.new").exists()
    assert sign_line()["delivered"] == 1


def test_a_file_that_is_swapped_or_linked_is_not_overwritten():
    keygen(FAST)
    os.link("k.key", "copy")
    assert "hard links" in refusal("sign --key k.key lines:- lines:s", input=b"x\n")
    os.remove("copy")
    running, _ = signer()
    running.process.send_signal(signal.SIGSTOP)
    time.sleep(0.1)
    # The signer may have stopped between its check and its rename.
    Path("k.key.new").unlink(missing_ok=True)
    Path("k.key").write_text("someone else's")
    running.process.send_signal(signal.SIGCONT)
    running.wait(2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("keygen x --period 5s", "--forward"),
        ("keygen x --forward --period 1ms", "10 ms"),
        ("keygen x --forward --lifetime 1s", "2 to 2^32"),
        ("keygen x --forward --safe-time 1s", "safe"),
        ("receipt serve --key k.key --http 127.0.0.1:0", "flows"),
        ("sign --key k.key --mtu 300 lines:- {url}", "mtu"),
        ("revoke --key k.pub --from-period 720", "last period, 719"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(arguments, cause):
    keygen()
    assert cause in refusal(arguments.format(url=Tap().url))


def test_no_output_is_written_over_the_key():
    keygen("--lifetime 4d --seal-scheme ed25519")
    sign_line()
    assert os.path.getsize("k.key") > 1 << 16
    assert "holds a secret key" in refusal("verify --key k.pub lines:s --seals k.key")


def test_a_link_rotates_the_key_and_a_replaced_file_is_not_called_reloaded():
    keygen()
    sigcast("keygen next --forward --period 1h --lifetime 1d")
    os.rename("k.key", "first.key")
    os.symlink("first.key", "k.key")
    running, _ = signer()
    os.remove("k.key")
    os.symlink("next.key", "k.key")
    running.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded; signing" in running.log)
    os.replace("first.key", "next.key")
    running.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "was replaced while in use" in running.log)


def after_the_start(seconds):
    start = json.loads(sigcast("inspect --json k.pub").stdout)["start"]
    return (datetime.fromisoformat(start) + timedelta(seconds=seconds)).isoformat()


def revoked_period(options, **more):
    Path("k.revoked").unlink(missing_ok=True)
    sigcast(f"revoke {options}", **more)
    return json.loads(Path("k.revoked").read_text())["compromised_from_period"]


def test_revoking_by_time_covers_what_the_file_still_held():
    keygen("--period 10s --lifetime 1h")
    running = "--key k.pub --signer-was-running"
    for seconds, key, period in [
        (10.1, running, 0),
        (15.1, running, 1),
        (35.1, "--key k.key", 0),
        (7200, "--key k.key", 0),
    ]:
        assert revoked_period(f"{key} --time {after_the_start(seconds)}") == period


def test_revoking_does_not_guess_that_a_signer_was_running():
    keygen()
    sign_line(env=clock("+2.5h"))
    shutil.copy("k.key", "stolen.key")
    told = refusal("revoke --key k.pub --time now", env=clock("+50h"))
    assert all(way in told for way in ("--from-period", "key's file", "--signer-was-running"))
    assert not Path("k.revoked").exists()
    assert revoked_period("--key k.key --time now", env=clock("+50h")) == 2
    sigcast("sign --key stolen.key lines:- lines:forged", input=b"x\n", env=clock("+3.5h"))
    report = verify("--revocation k.revoked lines:forged", status=1)
    assert set(report["rejected"]) == {"outside_validity"}

    # A signer that has started since the theft hides the period in which the file had stood.
    sign_line(to="later", env=clock("+60h"))
    theft = f"--key k.key --time {after_the_start(50.5 * 3600)}"
    assert "has changed since" in refusal(f"revoke {theft} other.revoked")
    assert revoked_period(f"{theft} --signer-was-running") == 50
