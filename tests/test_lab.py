"""The demo and the benchmarks run. How fast is not for a test to judge."""

import json
import os
import re
import sys
from pathlib import Path

from program import ROOT, SIGCAST, need, sigcast, tool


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
    page = Path("papers.md").read_text()
    assert page.count("\n## ") == 5 and "the tunnel's figures" in page and "| 344 B |" in page


def test_bench_gives_rows_with_ratios_and_honest_verdicts():
    need("openssl")
    rows = json.loads(sigcast("bench --quick --json --html page.html").stdout)
    assert Path("page.html").read_text().count("<svg") == 10
    reproduces_the_papers_from(rows)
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
        if row["ratio_is"] == "agreement":
            assert row["met"] == (abs(row["ratio"] - 1) <= row["target"])
        elif "target" in row:
            is_gain = row["ratio_is"] != "cost"
            assert row["met"] == (
                row["ratio"] >= row["target"] if is_gain else row["ratio"] <= row["target"]
            )
