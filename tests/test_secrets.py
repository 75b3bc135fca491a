"""What a running program's memory holds, and that it never reaches a core file."""

import base64
import contextlib
import os
import re
import resource
import signal
import subprocess
import time
from hashlib import sha256, sha512, shake_256
from pathlib import Path

import pytest

from evolving import HOUR, HostClock, cargo, keygen, memory_of, secret_bytes, stored_period
from program import ANY, SIGCAST, Service, Tap, payloads, send, wait_until
from reference.flow import Reader

pytestmark = pytest.mark.load

DEPTH = 4
PAGE = 4096


def child(seed, side):
    return sha256(b"sigcast/1/forward-seed\0" + bytes([side]) + seed).digest()


def seeds_by_period(section):
    """For each period of a new key's tier, the seeds that lead to it: its leaf's comes last."""
    reader = Reader(section[1:])
    fields = [reader.take(reader.number(4)) for _ in range(6)]
    stored = [fields[5][at : at + 32] for at in range(0, len(fields[5]), 32)]

    def below(seed, height):
        if height == 0:
            return [[seed]]
        return [[seed, *line] for side in (0, 1) for line in below(child(seed, side), height - 1)]

    later = [line for height in range(1, DEPTH) for line in below(stored[height], height)]
    return [[fields[3]], [stored[DEPTH]], *later]


def ed25519_secrets(seed):
    """The seed, the scalar less the bytes that are clamped, and the key for nonces."""
    expanded = sha512(seed).digest()
    return [seed, expanded[1:31], expanded[32:]]


def ml_dsa_44_secrets(seed):
    """FIPS 204's seed, the seed of the secret vectors, and the key for nonces."""
    expanded = shake_256(seed + bytes([4, 4])).digest(128)
    return [seed, expanded[32:96], expanded[96:]]


def spellings(secret):
    """Its bytes, as SHA-256 holds them in words, and in the key file's base64 at each alignment."""
    words = b"".join(secret[at : at + 4][::-1] for at in range(0, 28, 4))
    digits = [base64.b64encode(secret[skip : skip + 27]) for skip in range(3)]
    # A line of the file may end in one half, but not in both.
    return [secret, words, *(half for text in digits for half in (text[:18], text[18:]))]


@pytest.mark.parametrize("options", ["", "--threads 2 --block 1"])
def test_a_running_signer_s_memory_holds_nothing_of_past_periods(options):
    keygen(f"--period 1h --lifetime {1 << DEPTH}h")
    tiers = zip(secret_bytes(), (ed25519_secrets, ml_dsa_44_secrets), strict=True)
    tiers = [(seeds_by_period(section), expand) for section, expand in tiers]
    host, tap = HostClock(), Tap()
    signer = Service(f"sign --key k.key {options} {ANY} {tap.url}", env=host.env)

    def found(secrets):
        regions = memory_of(signer.process)
        pages = (region[at : at + PAGE] for region in regions for at in range(0, len(region), PAGE))
        memory = b"".join(page for page in pages if page != bytes(PAGE))
        return [name for name, secret in secrets if any(s in memory for s in spellings(secret))]

    def secrets_of(period):
        for tier, (seeds, expand) in enumerate(tiers):
            secrets = [*seeds[period], *expand(child(seeds[period][-1], 0))]
            yield from (((tier, period, n), secret) for n, secret in enumerate(secrets))

    def key_seeds_of(period):
        return [(n, child(seeds[period][-1], 0)) for n, (seeds, _) in enumerate(tiers)]

    def count(kind):
        return sum(cargo(datagram) == kind for datagram in tap.received)

    # A turn to the next period, then a jump. The signer is idle from then on.
    for turn, (present, following) in enumerate([(0, 1), (1, 5)], 1):
        signer.process.send_signal(signal.SIGHUP)
        wait_until(lambda n=turn: signer.log.count("reloaded") == n)
        send(payloads(40, 100), signer.port)
        wait_until(lambda n=turn: count(None) >= 40 * n)
        assert found(key_seeds_of(present)) == [0, 1]
        seals = count(b"S")
        host.let_pass((following - present) * HOUR + 1)
        wait_until(lambda n=following, before=seals: stored_period() == n and count(b"S") > before)
        past = [secret for period in range(following) for secret in secrets_of(period)]
        # The file and the seal are out a moment before their threads have wiped what they used.
        deadline = time.monotonic() + 5
        while (left := found(past)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not left
    assert found(key_seeds_of(5)) == [0, 1]


def allow_cores():
    # A shell makes its jobs in the background ignore this signal.
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)


def dumps_core(command, how):
    """Signals `command` once it has opened the pipe `secret`, and before it has read anything."""
    process = subprocess.Popen(command, preexec_fn=allow_cores, stdin=subprocess.DEVNULL)
    Service.running.append(process)
    writers = []

    def has_opened():
        with contextlib.suppress(OSError):
            writers.append(os.open("secret", os.O_WRONLY | os.O_NONBLOCK))
        return writers

    wait_until(has_opened)
    process.send_signal(how)
    ending = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    os.close(writers[0])
    assert ending.si_status == how
    return ending.si_code == os.CLD_DUMPED


@pytest.mark.parametrize(
    ("arguments", "how"),
    [
        ("sign --key secret lines:- lines:signed", signal.SIGQUIT),
        ("keygen new --passphrase-file secret", signal.SIGABRT),
        ("receipt serve --key secret --http 127.0.0.1:0", signal.SIGXCPU),
        ("pubkey secret", signal.SIGSYS),
    ],
)
def test_no_subcommand_dumps_core(arguments, how):
    os.mkfifo("secret")
    # Another pattern would hand the control's core to a program, or put it outside this directory.
    if re.search("[|@/]", Path("/proc/sys/kernel/core_pattern").read_text()) is None:
        assert dumps_core(["cat", "secret"], how) or not resource.getrlimit(resource.RLIMIT_CORE)[1]
    assert not dumps_core([SIGCAST, *arguments.split()], how)
