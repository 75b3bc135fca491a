#!/usr/bin/env python3
"""Regenerates docs/internals/papers.md and the planner's charts. It takes about a quarter of an hour."""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent
SUITES = ("schemes", "forward", "command", "group", "papers")
BLOCKS = (2, 16, 128)
DEGREES = ("2", "4", "8", "star")
CHARTS = {
    "flow": "plan flow --rate 20Mb/s",
    "receipts": "plan receipts --rate 200 --sign-time 4.1ms --hash-time 10us",
}


class Lab:
    """The program, and its benchmark's rows."""

    def __init__(self, program: Path, saved: Path | None, packets: int) -> None:
        self.program, self.packets = program, packets
        self.rows: list[Any] = (
            json.loads(saved.read_text())
            if saved
            else [row for suite in SUITES for row in self.ask(f"bench {suite}")]
        )

    def ask(self, arguments: str) -> Any:
        command = [str(self.program), *shlex.split(arguments), "--json"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def row(self, start: str) -> Any:
        return next(row for row in self.rows if row["name"].startswith(start))

    def time(self, start: str, whose: str = "sigcast") -> str:
        return seconds(self.row(start)[whose])

    def ratio(self, start: str) -> str:
        return digits(self.row(start)["ratio"])

    def sweep(self, verb: str, size: int, block: int, degree: str = "2") -> tuple[float, float]:
        """The time for a payload, and for one alone. A shared host is at times slower, so both
        are scaled to the quickest of the runs with single payloads of that size."""
        same = [row for row in self.rows if row["name"].startswith(f"{verb} {size} B, ")]
        alone = 1 / max(row["baseline"] for row in same if row["name"].endswith("each alone"))
        return alone / self.row(f"{verb} {size} B, {block} a block, degree {degree} ")[
            "ratio"
        ], alone


def digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def seconds(value: float) -> str:
    factor, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{digits(value * factor)} {unit}"


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def flow_tables(lab: Lab) -> str:
    def rates(size: int, degree: str) -> list[str]:
        each = [
            [lab.sweep(verb, size, n, degree)[0] for verb in ("sign", "verify")] for n in BLOCKS
        ]
        return ["; ".join(digits(1e-3 / time) for time in pair) for pair in each]

    def chaining(degree: str, block: int) -> str:
        pairs = [lab.sweep(verb, 0, block, degree) for verb in ("sign", "verify")]
        return "; ".join(seconds(max(block * each - alone, 0)) for each, alone in pairs)

    def overhead(degree: str, block: int) -> str:
        options = f"--size 64 --mtu 9000 --delay none --block {block} --degree {degree}"
        ran = lab.ask(f"simulate flow --rate 1000pps --packets 256 {options}")
        return digits(ran["overhead_per_payload_bytes"] - 64)

    def bound(block: int, costs: str = "--scheme ed25519") -> str:
        options = f"--rate {20 * block}pps --size 1024 --delay 50ms --inline {costs}"
        return f"{1e3 * lab.ask(f'plan flow {options}')['delay_bound_seconds']:.2f}"

    theirs = "--sign-time 12.7ms --verify-time 400us --hash-time 13.125us"
    blocks = [f"{block} a block" for block in BLOCKS]
    by_degree = [[f"1024 B, degree {degree}", *rates(1024, degree)] for degree in DEGREES]
    by_size = [[f"{size} B, degree 2", *rates(size, "2")] for size in (512, 2048)]
    chains = [[f"Degree {d}", *(chaining(d, n) for n in BLOCKS[1:])] for d in DEGREES]
    overheads = [[f"Degree {d}", *(overhead(d, n) for n in BLOCKS)] for d in DEGREES]
    bounds: list[list[object]] = [
        ["The paper's table 1, degree 2", 62.9, 63.1, 64.9],
        ["`plan flow` with the paper's costs", *(bound(n, theirs) for n in BLOCKS)],
        ["Here", *map(bound, BLOCKS)],
    ]
    return f"""\
The paper measures a Pentium II at 300 MHz, with MD5 and 512-bit moduli. With RSA, 16 packets of 1024 B in a block and a binary tree, it signs 1,090
packets a second and verifies 7,030. The table gives our rates with Ed25519 and SHA-256, in thousands of packets a second. Each cell has signing, then verifying.

{table(["", *blocks], by_degree + by_size)}

As in the paper, the size of the block matters most, and the degree matters little. The size of a packet matters more in large blocks.
A signature costs as much as hashing tens of packets here, and about a hundred in the paper, so our gain levels off sooner.

**Chaining time** is the time for a block's tree, at the signer and then at the verifier. The paper has 0.21 and 0.24 ms for 16 packets at degree 2.
Our time includes the leaves of empty payloads, and replay protection.

{table(["", *blocks[1:]], chains)}

**Overhead** is the bytes that a packet gains beside the signature. Degree 2 has the least, as the paper finds. Our nodes are twice as wide as MD5's, and a header of 28 or 31 bytes carries the time, salt and sequence number.

{table(["", *blocks], overheads)}

**The delay bound** is in milliseconds, for a period of 50 ms. The second row uses the costs that the paper's text gives for 16 packets. Their sum is 0.2 ms below the paper's own table.

{table(["Packets in a period", *BLOCKS], bounds)}"""


def effs_tables(lab: Lab) -> str:
    gains = [
        ("Sign: small verification key", 13.72 / 13.72, "table 3: sign (128,1), small"),
        ("And the remainder theorem", 13.72 / 9.78, "table 3: sign (128,1), + CRT"),
        ("And 4-bit tables", 13.72 / 5.08, "table 3: sign (128,1), + 4"),
        ("And 8-bit tables", 13.72 / 3.14, "table 3: sign (128,1), + 8"),
        ("Verify: small verification key", 13.44 / 0.65, "table 4: verify (128,1)"),
    ]
    levels = [
        ("Sign with 2 levels, against 1", 3.98 / 3.14, "table 5: sign (64,2)"),
        ("With 4", 5.67 / 3.14, "table 5: sign (32,4)"),
        ("Verify level 1 of 2, against both", 0.42 / 0.81, "table 6: verify (64,2), level 0 to 1"),
        ("Level 1 of 4, against all", 0.34 / 1.22, "table 6: verify (32,4), level 0 to 1"),
    ]
    schemes = [["RSA-1024, the paper", "128 B", "79.4 ms", "1.1 ms", "193; 5,290"]]
    schemes += [["eFFS-1024, the paper", "144 B", "8.2 ms", "1.1 ms", "1,610; 5,250"]]
    for name in ("rsa-3072", "effs(128,1)-3072"):
        size = lab.row(f"table 7: signature of {name}")["sigcast"]
        times = [lab.time(f"table 8: {verb} {name}") for verb in ("sign", "verify")]
        flow = [lab.row(f"table 9: {v} 1024 B, 16 a block, {name}") for v in ("sign", "verify")]
        rates = "; ".join(digits(row["sigcast"]) for row in flow)
        schemes.append([f"{name}, here", f"{size:.0f} B", *times, rates])
    ratios = [[name, digits(theirs), lab.ratio(row)] for name, theirs, row in gains + levels]
    return f"""\
**eFFS** has kt = 128. The paper's tables 3 to 6 use a modulus of 512 bits, and we use 3072. The first five rows say how many times as fast as plain FFS each step is.
The other rows are ratios of time.

{table(["", "The paper", "Here"], ratios)}

Our signer verifies each signature before it leaves. A small verification key therefore speeds up signing too, and each further level costs more than in the paper.
The product of the small primes is short beside our long modulus, so the small key gains more here.

{table(["Tables 7 to 9", "Signature", "Sign", "Verify", "Packets a second, 16 a block"], schemes)}

`plan effs` gives the paper's key and signature sizes exactly. DSA, ElGamal and Rabin were not rebuilt."""


def forward_section(lab: Lab) -> str:
    def mode(name: str, options: str, theirs: str) -> list[str]:
        common = (
            "simulate flow --forward --size 64-1518 --mtu 9000 --io-time 0"
            f" --packets {lab.packets} {options}"
        )
        ran, announced = (
            lab.ask(f"{common} --rate 100Mb/s --period-key {how}")
            for how in ("inline", "announced")
        )
        flooded = lab.ask(f"{common} --rate 100Gb/s --period-key inline --queue 1024")
        [receiver], speed = ran["receivers"], flooded["signer"]["signed_bits_per_second"]
        delay = "; ".join(seconds(receiver["delay"][f"{k}_seconds"]) for k in ("mean", "max"))
        shares = "; ".join(
            f"{100 / (1 + each['overhead_share']):.0f}%" for each in (ran, announced)
        )
        verified = ran["signer"]["signed_bits_per_second"] / receiver["cpu_share"]
        speeds = f"{digits(speed / 1e6)}; {digits(verified / 1e6)}"
        return [name, theirs, f"{ran['overhead_per_payload_bytes']:.0f} B", shares, speeds, delay]

    def size(periods: int) -> int:
        return int(lab.ask(f"plan forward --period 1s --lifetime {periods}s")["signature_bytes"])

    keys = [
        [
            periods,
            lab.time(f"generate a key of {periods} periods"),
            lab.time(f"worst update, {periods} periods / plain ISum", "baseline"),
            lab.time(f"worst update, {periods} periods / plain ISum"),
            f"{64 + 64 * (periods.bit_length() - 2) + 64} B",
            f"{size(periods)} B",
        ]
        for periods in (128, 1024)
    ]
    measured = [
        n
        for n in (16, 128, 512, 2048, 8192, 65536)
        if any(f"sign 1024 B, {n} a" in row["name"] for row in lab.rows)
    ]
    peak = {block: 1e-3 / lab.sweep("sign", 1024, block)[0] for block in measured}
    modes = [
        mode("Sign each", "--block 1", "Over 8 Mb/s at 816 bits"),
        mode("Fixed delay, 20 ms", "--block 4096 --delay 20ms", "62% payload; 20 ms at most"),
        mode("Continuous", "--block 4096 --delay 0", "65% payload; less delay"),
    ]
    paper = "--period 80s --base-bytes 102 --hash-bytes 20 --max-age 2s --max-skew 0"
    counted = lab.ask(f"plan forward --transfer 1200MB --link-rate 1Mb/s {paper}")
    example = [["The paper", 128, "75 s", "344 B"]] + [
        [
            name,
            plan["periods"],
            seconds(plan["update_interval_seconds"]),
            f"{plan['signature_bytes']} B",
        ]
        for name, plan in [
            ("`plan forward`, overhead ignored", counted["ignoring_overhead"]),
            ("Overhead counted", counted),
        ]
    ]
    head = [
        "Periods",
        "Key generation",
        "Worst update: ISum",
        "OptiSum",
        "Signature: ISum",
        "OptiSum",
    ]
    return f"""\
The paper measures a Core 2 Duo at 2.13 GHz, with SHA-1 and RSA of 640 to 1024 bits, which is no longer safe. Its key of 128 periods takes 10 s to make.
The table gives our figures with Ed25519.

{table(head, keys)}

As in the paper, the time to generate a key grows with its periods. ISum's worst update makes half of all period keys, while OptiSum's takes the same time at any size.
Our update makes two keys and not one, because the paper's cache lacks the left siblings. The size of ISum's signature comes from the paper's equation 3.

**The peak.** The paper's signing rate peaks between 512 and 2,048 packets a block. Our best block of those below is {max(peak, key=peak.__getitem__):,}. Far past that size, a block is larger than the processor's own cache.

{table(["Block", *peak], [["Thousands a second", *map(digits, peak.values())]])}

**The three modes** come from `simulate flow`, with 100 Mb/s of packets from 64 to 1518 B and a key of 4,096 periods. As in the paper, there is no MTU.
With blocks, the paper signs up to 1,400 Mb/s and verifies 1,200.

{table(["Mode", "The paper", "Added", "Payload: proof in each; announced", "Mb/s on one core: sign; verify", "Delay: mean; most"], modes)}

Our hashes have 32 bytes against 20, so a packet with its whole proof carries less payload than the paper's. Announcing the period's key wins that back.
The signing speed is that of a saturated signer, and the verifying speed is for the blocks that 100 Mb/s gives.
Our signature takes less time than the gap between packets, so the continuous mode signs nearly every packet alone.

{table(["1200 MB at 1 Mb/s", "Periods", "Interval", "Signature"], example)}

The paper leaves its 344 bytes out of the transfer's length, so its keys would run out at {100 * counted["ignoring_overhead"]["keys_run_out_at_share"]:.0f}%. TESLA and the other schemes that it discusses were not rebuilt."""


def clue_section(lab: Lab, tunnel: str) -> str:
    operations = [
        ["Make a token", "Nearly all of signing", lab.time("make a token")],
        ["Sign with one", "Two orders of magnitude less", lab.time("sign a 1280 B packet with")],
        ["Verify", "29 ms, about 2.5 times signing", lab.time("verify a 1280 B packet")],
        ["Verify incrementally", "The same", lab.time("verify in the incremental")],
        ["Refuse a corrupted one", "4.85 ms", lab.time("refuse incrementally")],
        [
            "Verify, for each of 8 packets",
            "Eight cost what one does",
            lab.time("verify in windows of 8"),
        ],
        ["Signature", "195 B", "368 B"],
    ]
    return f"""\
The paper measures Pentiums at 3 GHz, with a curve as strong as RSA-1024. BLS12-381 has longer points, and our signature has one more scalar, which keeps the issuer from framing a member.

{table(["", "The paper", "Here"], operations)}

Most corruption fails the hash before any equation, so it is refused sooner here.
With no optimisation, the paper's TCP reaches 0.33 Mb/s at any round trip. With windows of 64 it reaches over 17.5 Mb/s at 20 ms. With adaptive windows it reaches
9.6 Mb/s at 80 ms, which is within a factor of 1.2 of its plain proxy. Our figures come from `scripts/bench_tunnel.py`, with both ends and the delay on the same two cores:

```text
{tunnel.strip()}
```

The modes rank as they do in the paper. Early ACKs gain nothing here, because they stay within the receiver's own window and each costs a signature. The mode with blocks is not in the paper. Click and its IPsec were not rebuilt."""


def commands_section(lab: Lab) -> str:
    def both(start: str, whose: str = "sigcast", unit: str = "") -> list[str]:
        found = [row for row in lab.rows if re.match(rf"\d+ bits, {start}", row["name"])]
        shown = [
            f"{digits(row[whose] / (1024 if unit == 'KiB' else 1))} {unit}"
            if unit
            else seconds(row[whose])
            for row in found
        ]
        return [*shown, "not run"][:2]

    rows = [
        ["Sign and verify", "226 µs", *both("sign and verify / RSA")],
        ["The same with RSA", "3,792 µs", *both("sign and verify / RSA", "baseline")],
        [
            "With ECDSA from tokens, or here Ed25519",
            "1,576 µs",
            *both("sign and verify / Ed25519", "baseline"),
        ],
        [
            "Storage",
            "Signer 1,562 KB with 10,000 masks; verifier 138 B",
            *both("one side's tables", unit="KiB"),
        ],
        ["Sent for each command", "138 B", *both("a command's datagram", unit="B")],
    ]
    return f"""\
{table(["Tables IV and VI", "The paper, 1024 bits", "Here, 2048", "3072"], rows)}

The gain over RSA holds. The gain over elliptic curves has nearly gone, since Ed25519 verifies tens of times faster than the paper's ECDSA.
Our verifier keeps its hashes in tables, where the paper's works them out each time. The storage above is for those tables. A signer needs half as much again, and its masks.
HORS, TV-HORS, online/offline signatures and ECDSA's tokens were not rebuilt."""


def batch_section(lab: Lab) -> str:
    def rate_of(size: int) -> int:
        return int(re.findall(r"(\d+) a second", lab.row(f"documents of {size} B")["name"])[0])

    rows = []
    for size in (20, 1000, 10_000, 100_000, 1_000_000):
        real, rate = lab.row(f"documents of {size} B"), rate_of(size)
        # The paper's model has no HTTP. Each rate is that of one signature and one hash at a time.
        sign, hashing = 1e9 / rate_of(20), max(1e9 / rate - 1e9 / rate_of(20), 0)
        costs = f"--sign-time {sign:.0f}ns --hash-time {hashing:.0f}ns"
        load = f"receipts --rate {rate} --scheme rsa --document-size {size} {costs}"
        plan, ran = lab.ask(f"plan {load} --replicas 1"), lab.ask(f"simulate {load} --issued 10")
        means = [each["mean_response_seconds"] for each in (plan["semi_markov"], plan, ran)]
        rows.append([f"{size:,} B", rate, *map(seconds, [*means, real["sigcast"]])])
    limit = lab.ask("plan receipts --rate 1 --sign-time 4.1ms --hash-time 0")["unbatched"]
    return f"""\
With 4.1 ms for a signature, the paper's server without batching is unstable past 244 requests a second, and `plan receipts` gives {limit["stability_limit_per_second"]:.0f}.
The paper's model is within 10% of its emulation for documents of up to 10 KB, and worse from 100 KB.
The table gives our mean response times with RSA-3072. Each is at the Poisson load where a server without batching becomes unstable:

{table(["Document", "A second", "The paper's model", "Exact", "Simulated", "The real server"], rows)}

The paper's model is close until hashing counts, since it takes all batches to be of the mean size. The real server adds what no model has: HTTP, waking threads on the one core that signs, and copying each document in and
out. That is about a millisecond for small documents, and at 1 MB brings the core near its limit. Measure your own cost for each request, and give it as `--hash-time`."""


def draw_charts(lab: Lab, place: Path) -> None:
    place.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile() as page:
        for name, arguments in CHARTS.items():
            lab.ask(f"{arguments} --html {page.name}")
            first = re.findall(r"<svg.*?</svg>", Path(page.name).read_text(), re.S)[0]
            (place / f"{name}.svg").write_text(first + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sigcast", type=Path, help="a release build of the program")
    parser.add_argument("--rows", type=Path, help="saved from `sigcast bench --json`")
    parser.add_argument("--tunnel", type=Path, help="saved from bench_tunnel.py")
    parser.add_argument("--packets", type=int, default=50_000, help="in each simulation")
    parser.add_argument("--into", type=Path, default=SCRIPTS.parent / "docs")
    given = parser.parse_args()
    lab = Lab(given.sigcast.resolve(), given.rows, given.packets)
    measure = [sys.executable, str(SCRIPTS / "bench_tunnel.py"), str(lab.program)]
    tunnel = given.tunnel.read_text() if given.tunnel else subprocess.check_output(measure).decode()
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["host"]
    sections = {
        "Wong and Lam: flows and eFFS": f"{flow_tables(lab)}\n\n{effs_tables(lab)}",
        "ForwardDiffSig": forward_section(lab),
        "Clue": clue_section(lab, tunnel),
        "Rapid Authentication": commands_section(lab),
        "Batch signatures": batch_section(lab),
    }
    introduction = (
        "# The papers, reproduced\n\n"
        "This page sets each paper's results beside ours. "
        "`scripts/reproduce.py target/release/sigcast` writes it, from `sigcast bench`, `plan` and `simulate`. "
        f"It ran on {len(processor)} cores of an {processor[0]}, a shared host whose speed drifts by up to a half.\n"
        "It quotes only the papers' text and tables. [Performance](../reference/performance.md) has our own targets.\n"
    )
    body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())
    (given.into / "internals").mkdir(exist_ok=True)
    (given.into / "internals/papers.md").write_text(introduction + body)
    draw_charts(lab, given.into / "charts")


if __name__ == "__main__":
    main()
