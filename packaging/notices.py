#!/usr/bin/env python3
"""Prints the licences and copyright lines of all that is linked into one of the project's crates.

    packaging/notices.py sigcast-cli [TARGET]

Each text is printed once, after the names of all the crates that it covers.
"""

import html
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.I)
# Bundled C libraries keep tools in these directories, and nothing from them is linked.
NOT_LINKED = {"contrib", "examples", "programs", "tests"}
COPYRIGHT_LINE = re.compile(r"^\W*(Copyright .*?)\s*$", re.M)
SOURCE_SUFFIXES = {".rs", ".c", ".h"}


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, encoding="utf-8")


def linked_crates(package: str, target: str) -> list[dict[str, Any]]:
    """Macros and build scripts run in the compiler, so their crates are left out."""
    # The program's Debian package has its one feature. The libraries' crates have none.
    cargo_tree = ["cargo", "tree", "--all-features", "-e=normal,no-proc-macro", "--prefix=none"]
    tree = output(*cargo_tree, "-p", package, "--target", target)
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.M))
    metadata = output(
        "cargo", "metadata", "--all-features", "--format-version=1", f"--filter-platform={target}"
    )
    crates = json.loads(metadata)["packages"]
    # The project's own crates have no source.
    return [one for one in crates if one["source"] and (one["name"], one["version"]) in linked]


def notices_of(crate: dict[str, Any]) -> list[str]:
    """The crate's own notices, and those of the code that it bundles."""
    directory = Path(crate["manifest_path"]).parent
    files = [
        file
        for file in sorted(directory.rglob("*"))
        if file.is_file() and not NOT_LINKED & set(file.relative_to(directory).parts)
    ]
    sources = [file for file in files if file.suffix in SOURCE_SUFFIXES]
    texts = [read(file) for file in files if NOTICE_FILE.match(file.name) and file not in sources]
    # zstd offers the GPL beside a BSD licence, which is the one that is taken. Some crates have
    # only the path of a licence file that was not packaged.
    texts = [text for text in texts if not re.match(r"\s*GNU GENERAL PUBLIC LICENSE|\.\./", text)]
    if texts:
        return texts
    # These two licences have one text for all authors, so the project's copies can stand in.
    offered = crate["license"].split(" OR ")
    if "Apache-2.0" in offered:
        terms = read(ROOT / "LICENSE-APACHE")
    elif "MIT" in offered:
        terms = "".join(read(ROOT / "LICENSE-MIT").partition("Permission is")[1:])
    else:
        sys.exit(f"{crate['name']} has no licence file; add its notice to {__file__}")
    lines = {line for file in sources for line in COPYRIGHT_LINE.findall(read(file))}
    return ["\n".join(sorted(lines) or [f"By {author}" for author in crate["authors"]]), terms]


def standard_library() -> list[str]:
    """Rust's own notices. Each licence that stands in them is a text of its own."""
    sysroot = Path(output("rustc", "--print=sysroot").strip())
    page = sysroot / "share/doc/rust/COPYRIGHT-library.html"
    if not page.exists():
        # Only rustup is known to install that page.
        return ["Copyright The Rust Project Developers", read(ROOT / "LICENSE-APACHE")]
    parts = re.split(r"<pre>(.*?)</pre>", read(page), flags=re.S)
    rest = re.sub(r"<style.*?</style>|<[^>]*>", "", "".join(parts[::2]), flags=re.S)
    summary = "\n".join(filter(None, map(str.strip, rest.splitlines())))
    return [html.unescape(text) for text in [summary, *parts[1::2]]]


def read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")


def notices(package: str, target: str = "") -> str:
    target = target or output("rustc", "-vV").partition("host: ")[2].split()[0]
    holders = {
        f"{crate['name']} {crate['version']} ({crate['license']})": notices_of(crate)
        for crate in linked_crates(package, target)
    }
    holders["The Rust standard library (MIT OR Apache-2.0)"] = standard_library()
    # Copies of one licence often differ only in their white space.
    texts: dict[str, str] = {}
    covered: dict[str, set[str]] = defaultdict(set)
    for name, own in holders.items():
        for text in own:
            words = " ".join(text.split())
            texts.setdefault(words, text.strip("\n"))
            covered[words].add(name)
    sections = [
        "\n".join(["=" * 79, *sorted(covered[words]), "-" * 79, text])
        for words, text in texts.items()
    ]
    return "\n\n".join(["These are the notices of the code that sigcast links.", *sections]) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(notices(*sys.argv[1:]).encode())
