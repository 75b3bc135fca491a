"""Manual pages, completions, units, packages and their notices, and the released interfaces."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from bindings import BUILT
from program import ROOT, SIGCAST, refusal, sigcast, tool
from scripts import interfaces

UNITS = ROOT / "packaging/systemd"


def test_the_manual_pages_have_the_flags():
    sigcast("man pages")
    for page, flag in [("sigcast", "Exit status"), ("sigcast-group-join-request", "--group")]:
        assert flag in tool(f"groff -man -Tascii -P-cbou pages/{page}.1").decode()
    assert "cannot write" in refusal("man k.key/pages")


def test_bash_completes_a_flag():
    Path("script").write_bytes(sigcast("completions bash").stdout)
    ask = "COMP_WORDS=(sigcast sign --node); COMP_CWORD=2; _sigcast sigcast --node sign"
    assert tool(f"bash -c '. ./script; {ask}; echo $COMPREPLY'") == b"--node-bytes\n"


@pytest.mark.parametrize("name", sorted(unit.stem for unit in UNITS.glob("*.service")))
def test_systemd_accepts_a_unit_and_finds_it_hardened(name):
    text, unit = (UNITS / f"{name}.service").read_text(), name.replace("@", "@x") + ".service"
    Path(unit).write_text(re.sub("/usr/bin/sigcast|/bin/kill", "/bin/true", text))
    Path(f"{unit}.d").mkdir()
    shutil.copy(UNITS / "hardening.conf", f"{unit}.d")
    tool(f"systemd-analyze verify ./{unit}")
    tool(f"systemd-analyze security --offline=true --threshold=20 ./{unit}")

    # Its flags are taken, and only the file is missed.
    options = re.search("OPTIONS=(.*)|$", text)[1] or ""
    start = re.search("ExecStart=/usr/bin/sigcast (.*)", text)[1].replace("$OPTIONS", options)
    start = re.sub(r"\S+:(\d+)", r"127.0.0.1:\1", re.sub(r"\S*[%$]\S*|/etc/\S*", "missing", start))
    assert "cannot read missing" in refusal(start)


def test_the_debian_packages_hold_a_working_program():
    Path("built").mkdir()
    for file in [SIGCAST, BUILT / "libsigcast_c.a", BUILT / "libsigcast_c.so"]:
        tool(f"strip -S {file} -o built/{Path(file).name}")
    tool(
        f"{ROOT}/packaging/build-deb debs",
        env={**os.environ, "BUILT": str(Path("built").resolve()), "DPKG_DEB_COMPRESSOR_LEVEL": "1"},
    )
    for deb in Path("debs").iterdir():
        assert b"libc6" in tool(f"dpkg-deb --field {deb} Depends")
        tool(f"dpkg-deb -x {deb} root")
    assert tool("root/usr/bin/sigcast pubkey k.key") == Path("k.pub").read_bytes()
    for pattern in [
        "usr/share/man/man1/sigcast-sign.1.gz",
        "usr/share/zsh/vendor-completions/_sigcast",
        "lib/systemd/system/sigcast-tunnel@.service.d/hardening.conf",
        "usr/lib/*/pkgconfig/sigcast.pc",
    ]:
        assert list(Path("root").glob(pattern)), pattern
    program = assert_notices("root/usr/share/doc/sigcast/NOTICES", "sigcast-cli")
    assert "Meta Platforms" in program and "Yann Collet" in program
    # packaging/install-c has written these.
    assert "zstd" not in assert_notices("root/usr/share/doc/libsigcast-dev/NOTICES", "sigcast-c")


def assert_notices(path, package):
    """Checks that every linked crate has a licence's text, and the bundled C code its own."""
    text = Path(path).read_text()
    sections = [part.split("-" * 79, 1) for part in text.split("=" * 79 + "\n") if "-" * 79 in part]
    tree = tool(f"cargo tree -p {package} -e normal,no-proc-macro --prefix none", cwd=ROOT).decode()
    crates = set(re.findall(r"^(?!sigcast)(\S+) v(\S+)", tree, re.M))
    licensed = "".join(names for names, body in sections if "permission" in body.lower())
    assert len(crates) > 40
    assert crates <= set(re.findall(r"^(\S+) (\S+) \(", licensed, re.M))
    for holder in ["Amazon.com", "OpenSSL", "fiat-crypto authors", "Supranational", "Rust Project"]:
        assert holder in text
    assert "GNU GENERAL PUBLIC LICENSE" not in text
    return text


def test_the_wheel_s_metadata_holds_the_notices():
    # This is the step of a wheel's build that gathers its licence files. It compiles nothing.
    step = f"import wheel_backend as b; b.prepare_metadata_for_build_wheel('{Path.cwd()}')"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {**os.environ, "PYTHONPATH": "packaging", "PATH": path}
    tool(f'{sys.executable} -c "{step}"', cwd=ROOT, env=env)
    [notices] = Path().glob("sigcast-*.dist-info/licenses/NOTICES")
    assert "pyo3" in assert_notices(notices, "sigcast-py")


def test_a_changed_header_is_a_break_and_a_longer_one_is_none():
    text, promised = interfaces.HEADER.read_text(), interfaces.c()
    for old, new, is_break in [
        ("uint16_t port;", "uint32_t port;", True),
        ("SIGCAST_DELIVERED 1", "SIGCAST_DELIVERED 0", True),
        ("const char *sigcast_version(void);", "", True),
        (
            "const char *sigcast_version(void);",
            "const char *sigcast_version(void); void more(void);",
            False,
        ),
    ]:
        assert old in text
        Path("new.h").write_text(text.replace(old, new))
        assert bool(interfaces.breaks(promised, interfaces.c(Path("new.h")))) == is_break


def test_freezing_a_release_makes_a_test_of_each_rust_example():
    Path("sigcast/src/flow").mkdir(parents=True)
    Path("sigcast/src/flow/mod.rs").write_text(
        "//! ```text\n//! a picture\n//! ```\n"
        "//! ```\n//! sign()?;\n//! # Ok::<(), Error>(())\n//! ```\n"
    )
    [test] = interfaces.rust_examples(Path()).split("#[test]\n")[1:]
    assert test == "fn flow() -> Result<(), Error> {\nsign()?;\nOk::<(), Error>(())\n}\n"


def test_a_keyword_argument_may_take_more_types_and_no_fewer():
    narrow, wide = ["V.f(*, age: float | None)"], ["V.f(*, age: float | timedelta | None)"]
    assert interfaces.breaks(wide, narrow) and not interfaces.breaks(narrow, wide)
