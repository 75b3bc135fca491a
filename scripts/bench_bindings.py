#!/usr/bin/env python3
"""Times the C and Python libraries against the same work in Rust.

Three processes take turns on one core. Each reads a round's name, and prints the seconds that it
took to sign and to verify one item. All three leave what they sign in memory of the caller's.

  flow      1,024 payloads of 1024 bytes, signed 256 at a time and verified 64 at a time
  command   64 commands of examples/grid.toml, with their masks ready
  receipt   64 receipts in one batch, as lines
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
TARGETS = {"C": 1.05, "Python": 1.5}
WARM_UP = 10


def prepare(place: Path) -> dict[str, list[str]]:
    """The command of each process."""

    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=place, check=True, stdout=sys.stderr)

    build = "cargo build --release --locked --workspace --lib --bins --examples"
    subprocess.run(
        [*build.split(), "--exclude=sigcast-fuzz", "--exclude=sigcast-promised"],
        cwd=ROOT,
        check=True,
    )
    run(BUILT / "sigcast", "keygen", "k")
    run(BUILT / "sigcast", "command", "keygen", "c", "--schema", ROOT / "examples/grid.toml")
    c, python = ROOT / "crates/sigcast-c", ROOT / "crates/sigcast-py"
    shutil.copy(BUILT / "libsigcast_c.so", place / "libsigcast.so.0")
    run("cc", "-O2", f"-I{c}/include", c / "benches/rounds.c", "libsigcast.so.0", "-Wl,-rpath,.")
    shutil.copytree(python / "python/sigcast", place / "sigcast")
    shutil.copy(BUILT / "libsigcast_py.so", place / "sigcast/_sigcast.abi3.so")
    shutil.copy(python / "benches/rounds.py", place)
    return {
        "Rust": [str(BUILT / "examples/rounds")],
        "C": ["./a.out"],
        "Python": [sys.executable, "rounds.py"],
    }


def ask(process: subprocess.Popen[str], work: str) -> list[float]:
    assert process.stdin and process.stdout
    print(work, file=process.stdin, flush=True)
    sign, verify = process.stdout.readline().split()
    return [float(sign), float(verify)]


def measure(processes: dict[str, subprocess.Popen[str]], work: str, count: int) -> None:
    rounds = [
        {name: ask(one, work) for name, one in processes.items()} for _ in range(WARM_UP + count)
    ][WARM_UP:]
    for end, verb in enumerate(["sign", "verify"]):
        line = f"{work:8}{verb:8}{1e6 * median(times['Rust'][end] for times in rounds):7.2f} µs"
        for name, target in TARGETS.items():
            ratio = median(times[name][end] / times["Rust"][end] for times in rounds)
            line += f"   {name} {ratio:.2f} ({'met' if ratio <= target else 'missed'}: {target})"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=301)
    count = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as place:
        commands = prepare(Path(place))
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        pipe = subprocess.PIPE
        processes = {
            name: subprocess.Popen(command, cwd=place, stdin=pipe, stdout=pipe, text=True)
            for name, command in commands.items()
        }
        # Making a round's masks takes a hundred times as long as the round.
        for work, rounds in [("flow", count), ("command", count // 8 + 1), ("receipt", count)]:
            measure(processes, work, rounds)
        for process in processes.values():
            process.communicate()


if __name__ == "__main__":
    main()
