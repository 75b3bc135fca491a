"""The demo and the benchmarks run. How fast is not for a test to judge."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from program import ROOT, SIGCAST, need, sigcast, tool

# What the ratio of each row of `bench --quick` means, and its target.
TARGETS = {
    "sign 1024 B, 256 a block / HMAC": ("cost", 0.75),
    "verify 1024 B, 256 a block / HMAC": ("cost", 0.9),
    "sign 1024 B, 256 a block / Ed25519 on each": ("speedup", 20),
    "verify 1024 B, 256 a block / Ed25519 on each": ("speedup", 40),
    "sign 1316 B, 16 a block, 16 B nodes / plain tree": ("speedup", 1.5),
    "verify 1316 B, 16 a block, 16 B nodes / plain tree": ("speedup", 1.2),
    "relay CPU, signing bursts of 1024 B / plain relay": ("cost", 1),
    "program user time, sign 1024 B / openssl speed HMAC": ("cost", 1),
    "program user time, verify 1024 B / openssl speed HMAC": ("cost", 1),
    "peak memory, sign / 64 MiB": ("cost", 1),
    "peak memory, verify / 64 MiB": ("cost", 1),
    "sign 1316 B detached, 256 a block / HMAC": ("cost", 0.75),
    "verify 1316 B detached, 256 a block / HMAC": ("cost", 0.9),
    "manifest bytes, 1316 B detached / payload bytes": ("cost", 0.06),
    "sign 1024 B, 1,000 streams / one": ("cost", 1.2),
    "verify 1024 B, 1,000 streams / one": ("cost", 1.2),
    "relay CPU, signing 1,000 streams on sockets / one": ("cost", 1.2),
    "honest packets lost beside a tenfold flood / sent": ("cost", 0.01),
    "verify effs(128,1)-3072 / ed25519-dalek": ("cost", 0.2),
    "sign effs(128,1)-3072, self-check included / rsa-3072": ("speedup", 40),
    "sign ml-dsa-44, 1316 B detached, 256 a block / HMAC": ("cost", 1.25),
    "verify ml-dsa-44, 1316 B detached, 256 a block / HMAC": ("cost", 1.25),
    "HTTP receipts, Ed25519 / the health endpoint": ("speedup", 0.7),
    "HTTP receipts, RSA-3072 / no batching": ("speedup", 50),
    "a lone request, Ed25519 / no batching": ("cost", 1.1),
    "a lone request, RSA-3072 / no batching": ("cost", 1.1),
    "worst update, 128 periods / one Ed25519 key": ("cost", 4),
    "worst update, 1024 periods / one Ed25519 key": ("cost", 4),
    "sign 1024 B, 256 a block, forward-secure / a plain key": ("cost", 1.05),
    "verify 1024 B, 256 a block, forward-secure / a plain key": ("cost", 1.05),
    "payload, 64 to 1518 B, announced / bytes sent": ("share", 0.62),
    "payload, 64 to 1518 B, detached / bytes sent": ("share", 0.9),
    "2048 bits, sign and verify / Ed25519": ("cost", 0.5),
    "2048 bits, sign and verify / RSA": ("speedup", 25),
    "verify a 1280 B packet / a pairing": ("cost", 3.5),
    "make a token / a pairing": ("cost", 2.5),
    "sign a 1280 B packet with a token / a pairing": ("cost", 0.02),
    "refuse incrementally, any one bit wrong / a verification": ("cost", 0.3),
    "the planner's rate to sign 1024 B, 256 a block / measured": ("agreement", 0.25),
    "the planner's rate to verify 1024 B, 256 a block / measured": ("agreement", 0.25),
}


def test_demo_delivers_what_crossed_and_refuses_the_rest():
    before = os.listdir()
    shown = sigcast("demo").stdout.decode()
    delivered, intact = map(int, re.search(r"(\d+)  delivered, of (\d+)", shown).groups())
    assert 0 < delivered == intact
    assert re.search(r" 0  forged", shown) and "refused as bad_signature" in shown
    assert os.listdir() == before


def reproduces_the_papers_from(rows):
    Path("rows.json").write_text(json.dumps(rows))
    Path("tunnel.txt").write_text("the tunnel's figures")
    saved = "--rows rows.json --tunnel tunnel.txt --packets 2000 --into ."
    # It runs the program dozens of times.
    tool(f"{sys.executable} {ROOT}/scripts/reproduce.py {SIGCAST} {saved}", timeout=600)
    page = Path("internals/papers.md").read_text()
    assert page.count("\n## ") == 5 and "the tunnel's figures" in page and "| 344 B |" in page


def ratios_follow_from_their_figures(rows):
    def is_quotient(row):
        ours, baseline = row["sigcast"], row["baseline"]
        is_inverse = row["ratio_is"] == "speedup" and row["unit"] == "seconds"
        return row["ratio"] == pytest.approx(baseline / ours if is_inverse else ours / baseline)

    for row in rows:
        assert row["baseline"] > 0 and (row["ratio"] > 0) == (row["sigcast"] > 0), row
        assert row["ratio"] > 0 or row["unit"] == "count" or "user time" in row["name"], row
        # Only times are taken in several rounds, whose median ratio is not that of their medians.
        assert is_quotient(row) or row["unit"] == "seconds", row
    # These have one round, and so show which way round each kind of time's ratio is.
    named = {row["name"]: row for row in rows}
    assert is_quotient(named["verify a 1280 B packet / a pairing"])
    assert is_quotient(named["2048 bits, sign and verify / RSA"])


def test_bench_gives_rows_with_ratios_and_honest_verdicts():
    need("openssl")
    rows = json.loads(sigcast("bench --quick --json --html page.html").stdout)
    assert Path("page.html").read_text().count("<svg") == 11
    reproduces_the_papers_from(rows)
    assert len({row["name"] for row in rows}) == len(rows)
    targets = {row["name"]: (row["ratio_is"], row["target"]) for row in rows if "target" in row}
    assert {name: targets.get(name) for name in TARGETS} == TARGETS
    ratios_follow_from_their_figures(rows)
    assert all(any(f"table {n}:" in row["name"] for row in rows) for n in range(3, 10))
    for row in rows:
        if row["ratio_is"] == "agreement":
            assert row["met"] == (abs(row["ratio"] - 1) <= row["target"])
        elif "target" in row:
            is_gain = row["ratio_is"] != "cost"
            assert row["met"] == (
                row["ratio"] >= row["target"] if is_gain else row["ratio"] <= row["target"]
            )
