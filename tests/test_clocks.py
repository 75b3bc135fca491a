"""Steps of the host's clock, under running signers, verifiers and servers."""

import json
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from evolving import DAY, HOUR, PATIENCE, HostClock, cargo, keygen, stored_period
from program import ANY, HUNG, ROOT, Service, Tap, send, sigcast, sign, wait_until
from receipts import Server

pytestmark = pytest.mark.load


def flow(host, options=""):
    """A signer on `host`, a verifier whose clock is right, and what that delivers."""
    player = Tap()
    verifier = Service(f"verify --key k.pub {ANY} {player.url}")
    signer = Service(f"sign --key k.key {options} {ANY} {verifier.url}", env=host.env)
    return signer, verifier, player


def period_of_next_packet(key, signer, tap):
    before = len(tap.received)
    send([b"payload"], signer.port)
    return key.period_at(int.from_bytes(tap.wait_for(before + 1)[before][2:9], "big"))


def step_and_wait(host, seconds, service):
    before = service.log.count("has stepped")
    host.step(seconds)
    wait_until(lambda: service.log.count("has stepped") > before)


@pytest.mark.parametrize("seconds", [6 * DAY, 3650 * DAY, -DAY, -1])
def test_a_brief_step_erases_nothing_and_loses_nothing(seconds):
    # A step back of one second crosses several of these periods.
    key, host, sent = keygen("--period 200ms --lifetime 10m --no-seals"), HostClock(), []
    signer, verifier, player = flow(host)
    for offset in (0, seconds, seconds, seconds, 0):
        host.step(offset)
        for _ in range(5):
            sent.append(b"%d" % len(sent))
            send(sent[-1:], signer.port)
            time.sleep(0.02)
        assert player.wait_for(len(sent)) == sent
    signer.stop()
    assert verifier.stop()["delivered"] == len(sent)
    assert 0 < stored_period() <= key.period_at(time.time_ns() // 1000)


def test_a_step_that_lasts_is_followed():
    key, host, tap = keygen(), HostClock(), Tap()
    signer = Service(f"sign --key k.key --period-key inline {ANY} {tap.url}", env=host.env)
    step_and_wait(host, 100 * HOUR, signer)
    host.let_pass(PATIENCE // 2)
    time.sleep(0.3)
    assert (period_of_next_packet(key, signer, tap), stored_period()) == (0, 0)
    host.let_pass(PATIENCE // 2)
    wait_until(lambda: stored_period() == 100)
    wait_until(lambda: any(cargo(datagram) == b"S" for datagram in tap.received))
    signer.stop()


def test_a_suspend_is_caught_up_with_at_once():
    key, host, tap = keygen("--period 1h --lifetime 30d --no-seals"), HostClock(), Tap()
    signer = Service(f"sign --key k.key --period-key inline {ANY} {tap.url}", env=host.env)
    host.let_pass(100 * HOUR + 1)
    assert (period_of_next_packet(key, signer, tap), stored_period()) == (100, 100)


@pytest.mark.parametrize(
    ("seconds", "cause"),
    [(8 * DAY, "--max-jump"), (3650 * DAY, "--max-jump"), (-DAY, "gone back"), (-600, "gone back")],
)
def test_a_lasting_step_that_cannot_be_followed_stops_the_signer(seconds, cause):
    keygen()
    host, before = HostClock(), Path("k.key").read_bytes()
    host.let_pass(HOUR // 2)
    signer = Service(f"sign --key k.key {ANY} {Tap().url}", env=host.env)
    step_and_wait(host, seconds, signer)
    host.let_pass(PATIENCE)
    signer.wait(2)
    assert cause in signer.log and Path("k.key").read_bytes() == before


def time_server(**more):
    sigcast("keygen time")
    server = Server("--roughtime 0", key="time.key", **more)
    return server, f"--time-server 127.0.0.1:{server.port} --time-key time.pub"


def test_under_a_time_server_a_step_back_lets_nothing_old_in():
    (_, synchronised), host, player = time_server(), HostClock(), Tap()
    verifier = Service(f"verify --key k.pub {synchronised} {ANY} {player.url}", env=host.env)
    host.step(-DAY)
    sign(f"lines:- {verifier.url}", input=b"a day old\n", env=host.env)
    sign(f"lines:- {verifier.url}", input=b"fresh\n")
    assert player.wait_for(1) == [b"fresh"]
    assert set(verifier.stop(status=1)["rejected"]) == {"stale"}


def test_a_signer_follows_only_a_step_that_its_time_server_confirms():
    keygen()
    host, theirs = HostClock(), HostClock("theirs")
    server, synchronised = time_server(env=theirs.env)
    signer = Service(f"sign --key k.key {synchronised} {ANY} {Tap().url}", env=host.env)
    host.step(6 * DAY)
    wait_until(lambda: server.metric("roughtime_replies_total") > 1)
    assert stored_period() == 0
    theirs.let_pass(100 * HOUR + HOUR // 2)
    host.step(100 * HOUR + HOUR // 2)
    wait_until(lambda: stored_period() == 100)
    assert signer.process.poll() is None


def test_a_server_signs_no_time_that_a_step_may_have_made_false():
    host = HostClock()
    server = Server("--roughtime 0", env=host.env)
    ask = f"time --key k.pub --json 127.0.0.1:{server.port}"

    def offset_of_a_receipt():
        Path("document").write_text("text")
        sigcast(f"receipt get --key k.pub --server {server.http} --max-skew none --force document")
        proved = json.loads(sigcast("receipt verify --key k.pub --json document").stdout)
        return round((datetime.fromisoformat(proved["signed_at"]).timestamp() - time.time()) / DAY)

    # A receipt says "by this time", so the later of the two clocks is true whichever is right.
    for days, dated in [(-1, 0), (6, 6)]:
        host.step(days * DAY)
        assert offset_of_a_receipt() == dated
        assert "no answer" in sigcast(f"{ask} --timeout 150ms", status=2).stderr
    host.step(0)
    assert abs(json.loads(sigcast(ask).stdout)["offset_seconds"]) < 60
    host.step(-DAY)
    wait_until(lambda: host.let_pass(PATIENCE // 3) or "follows it\n" in server.log)
    assert round(json.loads(sigcast(ask).stdout)["offset_seconds"] / DAY) == -1


LIBRARY_SIGNER = """
from datetime import UTC, datetime, timedelta
from bindings import c, ffi, make, now, ok, py, view
from evolving import DAY, PATIENCE, HostClock, stored_period

def period_of(pem):
    open("copy.key", "w").write(pem)
    return stored_period("copy.key")

host, pem = HostClock(), open("k.key", "rb").read()
key, c_key = py.ForwardKey.parse(pem), make(c.sigcast_forward_key_parse, view(pem))
signer, verifier = py.Signer(key.signing_key), py.Verifier([key.public_key])

def advance():
    changed = ffi.new("bool *")
    ok(c.sigcast_forward_key_advance(c_key, now(), 7 * DAY * 10**6, changed))
    return [key.advance(), changed[0]]

assert advance() == [False, False]
host.step(6 * DAY)
packets = signer.sign([b"during the step"])
assert advance() == [False, False]
verdicts = verifier.verify(packets, now=datetime.now(UTC) - timedelta(days=6))
assert [verdict.payload for verdict in verdicts if verdict.payload] == [b"during the step"]
host.let_pass(PATIENCE)
assert advance() == [True, True] and period_of(key.to_pem()) == 6 * 24
"""


def test_the_libraries_ride_out_a_step_too():
    keygen()
    env = HostClock().env | {"PYTHONPATH": f"{ROOT}/tests:{ROOT}"}
    done = subprocess.run(
        [sys.executable, "-c", LIBRARY_SIGNER], env=env, capture_output=True, timeout=HUNG
    )
    assert done.returncode == 0, done.stderr.decode()
