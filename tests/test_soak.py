"""A short soak, and proof that its checks can fail."""

import itertools
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from program import ROOT, SIGCAST, need
from scripts.soak.ledger import CRASH_FLOOR, IN_FLIGHT, MISJUDGED, NO_PROOF, Ledger
from scripts.soak.link import Bursts
from scripts.soak.outcome import Outcome
from scripts.soak.wire import Datagram, Payload

SECOND = 1_000_000


def soak(program, seconds, *more):
    """What was printed, and the faults in it."""
    need("cc", "unshare", "ip")
    options = ["--program", program, "--minutes", str(seconds / 60), "--seed", "1", *more]
    done = subprocess.run(
        ["env", f"TMPDIR={Path.cwd()}", sys.executable, "-m", "scripts.soak", *options],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    faults = set(re.findall(r"^FAULT (\w+), \d+ times: (.*)", done.stdout, re.MULTILINE))
    assert done.returncode == bool(faults), done.stdout + done.stderr
    return done.stdout, faults


def test_a_short_soak_passes():
    printed, faults = soak(SIGCAST, 3)
    for title, lanes in [
        ("restarts by SIG", 10),
        ("link: altered", 4),
        ("link: dropped in a burst", 4),
        ("clock steps", 8),
        ("payloads verified in signers' files", 4),
        ("receipts answered", 1),
        ("interfaces deleted", 1),
        ("unsent to dead outputs", 1),
    ]:
        rows = " ".join(re.findall(f"^{title}.*", printed, re.MULTILINE))
        assert len(re.findall(r"\b[1-9]\d*", rows)) == lanes, printed
    assert not faults, printed


@pytest.mark.parametrize(
    ("lane", "sabotage", "fault"),
    [
        ("inline", '[ "$1" = verify ] && rm -rf state', "delivered twice"),
        ("inline", '[ "$1" = sign ] && rm -f signed.*', "signed but not in the file"),
        ("inline", '[ "$1" = verify ] && : >delivered.txt', "delivered but no longer in the file"),
        ("inline", '[ "$1" = verify ] && set -- "$@" --max-age 30d', "altered or stale"),
        ("inline", '[ "$1" = verify ] && set -- "$@" --monitor', "forged or long past"),
        ("outages", '[ "$1" = run ] && sed -i s/239.1.0.1/239.1.0.2/ verifier.toml', "lost"),
        (
            "receipts",
            '[ "$2" = serve ] && [ -s restless.issued ] && sed -i 1d restless.issued',
            "answered but not logged",
        ),
    ],
)
def test_a_faulty_program_fails(lane, sabotage, fault):
    program = Path("faulty").resolve()
    program.write_text(f'#!/bin/sh\n{sabotage}\nexec {shlex.quote(SIGCAST)} "$@"\n')
    program.chmod(0o755)
    printed, faults = soak(str(program), 1.5, "--lanes", lane)
    assert (lane, fault) in faults, printed


def handed(ledger, signed_at):
    payload = Payload(b"payload", "key", stamps=[(signed_at, 0)])
    ledger.hand(Datagram(b"packet", 0, payload), 0)
    return payload


def test_a_crash_excuses_only_the_last_burst_and_the_lease():
    outcome = Outcome("inline")
    ledger = Ledger("verifier", outcome, SECOND)
    overdue = handed(ledger, 4 * SECOND)
    handed(ledger, 5 * SECOND)
    ledger.end_run(is_crash=True, overdue={overdue})
    handed(ledger, 6 * SECOND)
    handed(ledger, 6 * SECOND + 1)
    ledger.end_run(is_crash=False, overdue=set())
    assert outcome.counts == {IN_FLIGHT: 1, CRASH_FLOOR: 1}
    assert outcome.faults == {"lost": 2}


def test_a_payload_that_came_only_altered_may_not_be_delivered():
    outcome = Outcome("inline")
    Ledger("verifier", outcome, SECOND).deliver(b"x", Payload(b"x", "key", stamps=[(1, 0)]))
    assert outcome.faults == {"altered or stale": 1}


def test_a_clock_that_is_far_off_excuses_only_what_never_came_at_another_time():
    outcome = Outcome("inline")
    ledger = Ledger("verifier", outcome, 0)
    for payload in (Payload(b"once", "key", stamps=[(1, 0)]), handed(ledger, 2)):
        ledger.hand(Datagram(b"packet", 0, payload), 0, is_far_off=True)
    ledger.end_run(is_crash=False, overdue=set())
    assert (outcome.counts, outcome.faults) == ({MISJUDGED: 1}, {"lost": 1})


@pytest.mark.parametrize(("repairs", "excused", "lost"), [(1, 1, 0), (2, 0, 1)])
def test_a_payload_is_owed_once_repairs_can_restore_its_manifest(repairs, excused, lost):
    outcome = Outcome("detached")
    ledger = Ledger("verifier", outcome, 0)
    handed(ledger, 1).proofs.append("manifest")
    ledger.hand(Datagram(b"shard", 1, proof="manifest", needed=3), 0)
    for index in range(repairs):
        ledger.hand(Datagram(b"", 1, proof="repair", index=index, repairs=(("manifest", 3),)), 0)
    ledger.end_run(is_crash=False, overdue=set())
    assert (outcome.counts[NO_PROOF], outcome.faults["lost"]) == (excused, lost)


def test_bursts_take_a_tenth_of_the_datagrams_twenty_at_a_time():
    bursts, datagram = Bursts(random.Random(1)), Datagram(b"packet", 0, sent_at=0)
    losses = (bursts.loss_of(datagram) for _ in range(200_000))
    lengths = [len(list(run)) for loss, run in itertools.groupby(losses) if loss]
    assert sum(lengths) == pytest.approx(20_000, rel=0.15)
    assert sum(lengths) / len(lengths) == pytest.approx(20, rel=0.15)


@pytest.mark.parametrize(("leak", "faults"), [(0, {}), (2, {"memory grows": 1})])
def test_memory_may_grow_only_while_caches_fill(leak, faults):
    outcome = Outcome("inline")
    outcome.samples["verifier"] = [(at, 10 * min(at, 600) + leak * at) for at in range(1200)]
    outcome.judge_memory()
    assert outcome.faults == faults
