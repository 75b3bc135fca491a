#!/usr/bin/env python3
"""Fails if the debug build breaks what a release has promised, as tests/promised lists it.

With a directory as its argument, it writes those lists for a new release.
"""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
HEADER = ROOT / "crates/sigcast-c/include/sigcast.h"
PACKAGE = ROOT / "crates/sigcast-py/python/sigcast"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def rust() -> list[str]:
    """It needs the JSON that `scripts/test` has rustdoc write."""
    lines = output(TARGET / "debug/examples/public-api", TARGET / "doc/sigcast.json").splitlines()
    # These come and go with the compiler and with private fields.
    incidental = re.compile(r"impl\S* (!|core::\S*(Freeze|Unpin|UnwindSafe|StructuralPartialEq) )")
    return [line for line in lines if not incidental.match(line)]


def c(header: Path = HEADER) -> list[str]:
    """The constants and declarations, each on one line."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.S)
    lines = [line for line in re.sub("//.*", "", text).splitlines() if line.strip()]
    constants = [line for line in lines if re.match(r"#define \w+ ", line)]
    code = " ".join(" ".join(line for line in lines if not line.startswith("#")).split())
    return constants + [one.strip() for one in re.findall(r"[^;{]*(?:{[^}]*}[^;]*)?;", code)]


def python() -> list[str]:
    """A keyword argument has a line of its own, so that more can be added."""
    lines = []
    for file in ["_errors.py", "_sigcast.pyi"]:
        for kind in ast.parse((PACKAGE / file).read_text()).body:
            if not isinstance(kind, ast.ClassDef):
                continue
            lines.append(f"{kind.name}({', '.join(map(ast.unparse, kind.bases))})")
            for member in kind.body:
                if isinstance(member, ast.FunctionDef) and member.returns:
                    name, arguments = f"{kind.name}.{member.name}", member.args
                    positional = ", ".join(map(ast.unparse, arguments.args))
                    lines.append(f"{name}({positional}) -> {ast.unparse(member.returns)}")
                    lines += [f"{name}(*, {ast.unparse(one)})" for one in arguments.kwonlyargs]
    return lines


def flags(*subcommand: str) -> list[str]:
    name = " ".join(["sigcast", *subcommand])
    text = output(TARGET / "debug/sigcast", *subcommand, "-h")
    lines = [name] + [
        f"{name} {flag}" for flag in re.findall(r"^  (?:-\w,|   ) (--\S+)", text, re.M)
    ]
    listing = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for child in re.findall(r"^  (?!help )(\S+)", listing, re.M):
        lines += flags(*subcommand, child)
    return lines


def is_kept(promised: str, present: list[str]) -> bool:
    """A keyword argument of Python may come to take more types."""
    name, _, types = promised.removesuffix(")").partition(": ")
    now = [line for line in present if "(*, " in name and line.startswith(f"{name}: ")]
    takes = {one for line in now for one in line[:-1].partition(": ")[2].split(" | ")}
    return promised in present or takes >= set(types.split(" | "))


def breaks(promised: list[str], present: list[str]) -> list[str]:
    gone = [f"gone or changed: {line}" for line in promised if not is_kept(line, present)]
    # What others implement or match on cannot grow either.
    closed = [
        line.split()[2].rstrip(":") for line in promised if re.match("pub (trait|enum) ", line)
    ]
    added = [line for line in present if line not in promised]
    return gone + [
        f"added: {line}"
        for line in added
        if any(f" {name}::" in line.split("(")[0] for name in closed)
    ]


def main() -> int:
    present = {list_of.__name__: list_of() for list_of in (rust, c, python, flags)}
    if len(sys.argv) > 1:
        Path(sys.argv[1]).mkdir(parents=True)
        for name, lines in present.items():
            Path(sys.argv[1], f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
        return 0
    faults = [
        f"{release.name}, {name}: {fault}"
        for release in sorted((ROOT / "tests/promised").iterdir())
        for name, lines in present.items()
        for fault in breaks((release / f"{name}.txt").read_text().splitlines(), lines)
    ]
    print("\n".join(faults) or "every released interface is kept")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
