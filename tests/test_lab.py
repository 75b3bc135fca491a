"""The demo and the benchmarks run. How fast is not for a test to judge."""

import json
import os
import re

from program import need, sigcast


def test_demo_delivers_what_crossed_and_refuses_the_rest():
    before = os.listdir()
    shown = sigcast("demo").stdout.decode()
    delivered, intact = map(int, re.search(r"(\d+)  delivered, of (\d+)", shown).groups())
    assert 0 < delivered == intact
    assert re.search(r" 0  forged", shown) and "refused as bad_signature" in shown
    assert os.listdir() == before


def test_bench_gives_rows_with_ratios_and_honest_verdicts():
    need("openssl")
    rows = json.loads(sigcast("bench --quick --json").stdout)
    assert len({row["name"] for row in rows}) == len(rows)
    assert {
        0.75,
        0.9,
        20,
        40,
        1.5,
        1.2,
        1,
        0.2,
        1.25,
        0.7,
        50,
        1.1,
        4,
        1.05,
        0.62,
        0.5,
        3.5,
        0.02,
    } <= {row.get("target") for row in rows}
    assert all(any(f"table {n}:" in row["name"] for row in rows) for n in range(3, 10))
    for row in rows:
        assert row["ratio"] >= 0
        if "target" in row:
            is_gain = row["ratio_is"] != "cost"
            assert row["met"] == (
                row["ratio"] >= row["target"] if is_gain else row["ratio"] <= row["target"]
            )
