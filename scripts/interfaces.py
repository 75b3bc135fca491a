#!/usr/bin/env python3
"""Fails if the debug build breaks what a release has promised, as tests/promised lists it.

The lists are of C declarations, Python signatures and flags. Rust is held to its promise by
`cargo test`, which runs each release's examples. With a directory as its argument, this script
writes the lists and the examples there for a new release.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
HEADER = ROOT / "crates/sigcast-c/include/sigcast.h"
PACKAGE = ROOT / "crates/sigcast-py/python/sigcast"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def rust_examples(crates: Path = ROOT / "crates") -> str:
    """The examples in the library's documentation, each as a test."""
    tests = ["//! The examples in this release's documentation. They are never edited.\n"]
    for file in sorted([*crates.glob("sigcast/src/**/*.rs"), *crates.glob("*-core/src/**/*.rs")]):
        docs = "\n".join(re.findall(r"^ *//[/!] ?(.*)", file.read_text(), re.M))
        name = "_".join(file.relative_to(crates).with_suffix("").parts[2:]).removesuffix("_mod")
        blocks = re.findall(r"^```(.*?)\n(.*?)^```", docs, re.M | re.S)
        for at, code in enumerate(code for language, code in blocks if not language):
            code = re.sub(r"^# ", "", code, flags=re.M)
            error = re.search(r"^Ok::<\(\), (.*)>\(\(\)\)$", code, re.M)
            returns = f" -> Result<(), {error[1]}>" if error else ""
            tests.append(f"#[test]\nfn {name}{at or ''}(){returns} {{\n{code}}}\n")
    return "\n".join(tests)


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
    """An argument of Python may come to take more types."""

    def parts(line: str) -> tuple[str, list[set[str]]]:
        """The line without its arguments' types, and those types."""
        arguments, arrow, result = line.partition(" -> ")
        types = r": (.+?)(?=, \w+: |\)$)"
        unions = [set(union.split(" | ")) for union in re.findall(types, arguments)]
        return re.sub(types, "", arguments) + arrow + result, unions

    shape, promised_types = parts(promised)
    return promised in present or any(
        its_shape == shape and all(map(set.issubset, promised_types, types))
        for its_shape, types in map(parts, present)
    )


def breaks(promised: list[str], present: list[str]) -> list[str]:
    return [f"gone or changed: {line}" for line in promised if not is_kept(line, present)]


def freeze(release: Path, lists: dict[str, list[str]]) -> None:
    release.mkdir(parents=True)
    for name, lines in lists.items():
        (release / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
    (release / "docs.rs").write_text(rust_examples())
    shutil.copytree(ROOT / "crates/sigcast/examples", release / "examples")
    print("name docs.rs in tests/promised/main.rs, and the examples in its Cargo.toml")


def main() -> int:
    present = {list_of.__name__: list_of() for list_of in (c, python, flags)}
    if len(sys.argv) > 1:
        freeze(Path(sys.argv[1]), present)
        return 0
    faults = [
        f"{release.name}, {name}: {fault}"
        for release in sorted((ROOT / "tests/promised").glob("*.*.*"))
        for name, lines in present.items()
        for fault in breaks((release / f"{name}.txt").read_text().splitlines(), lines)
    ]
    print("\n".join(faults) or "every released interface is kept")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
