"""The web page in Chromium, opened from a file, and the npm package as a project installs it."""

import hashlib
import os
import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import portable
from bindings import py
from messages import signer_of
from portable import in_node, project, released
from program import ROOT, need, sigcast, tool

pytestmark = portable.BUILDS
HOLDS, REFUSED, MISSING = "✓ The proof holds", "✗ The proof does not hold", "Something is missing"
WRONG = "These files cannot be checked"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


class Page:
    def __init__(self, tab):
        self.tab, self.result = tab, tab.locator("#result")

    def add(self, *names, heading):
        self.tab.set_input_files("#chooser", list(names))
        return self.shows(heading)

    def remove(self, name, heading):
        self.tab.get_by_label(f"Remove {name}", exact=True).click()
        return self.shows(heading)

    def only(self, *names, heading):
        self.tab.reload()
        return self.add(*names, heading=heading)

    def shows(self, heading):
        expect(self.result.locator("h2")).to_be_visible()
        text = re.sub("[\u2068\u2069]", "", self.result.inner_text())
        assert text.startswith(heading), text
        return text


@pytest.fixture
def page(browser):
    """It has a phone's width, and the test fails if it asks for anything, or has an error."""
    tab, faults = browser.new_page(viewport={"width": 320, "height": 640}, offline=True), []
    address = portable.page().as_uri()
    tab.on(
        "request", lambda it: it.url == address or it.url[:5] == "blob:" or faults.append(it.url)
    )
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: faults.append(message.text))
    # Playwright starts to intercept a chooser only some time after the first listener is added.
    tab.on("filechooser", lambda _: None)
    tab.goto(address)
    yield Page(tab)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 320 and faults == []
    tab.close()


def key_id(name="k"):
    return py.PublicKey.parse(Path(f"{name}.pub").read_bytes()).id.hex()[:16]


def issue(name, issued=False, by="k", **options):
    with open(name, "rb") as file:
        request = py.Request(sha256=hashlib.file_digest(file, "sha256").digest(), issued=issued)
    issuer = py.ReceiptIssuer(py.SecretKey.parse(Path(f"{by}.key").read_bytes()))
    line = f"{issuer.sign([request], **options)[0]}\n".encode()
    out = Path(f"{name}.{'issued' if issued else 'receipt'}")
    out.write_bytes(line + Path(name).read_bytes() * issued)


def sign_list(text, options=""):
    Path("list.toml").write_text(text)
    sigcast(f"trust sign --key root.key list.toml list {options}")


def test_a_receipt_in_any_order_and_a_result_that_follows_its_files(page):
    Path("bid.txt").write_text("We offer 12,000.\n")
    issue("bid.txt", now=datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC))
    sigcast("keygen other")
    assert "Add the proof" in page.add("bid.txt", heading=MISSING)
    assert f"Its id is {key_id()}" in page.add("bid.txt.receipt", heading=MISSING)
    assert f"“other.pub” is the public key {key_id('other')}" in page.add(
        "other.pub", heading=MISSING
    )
    assert "“other.pub”" in page.add("k.pub", heading=WRONG)
    text = page.remove("other.pub", HOLDS)
    for part in (key_id(), "4 March 2026 at 05:06:07 UTC", "We offer 12,000.", "Who wrote the"):
        assert part in text
    assert "Add the document" in page.remove("bid.txt", MISSING)
    page.add("bid.txt", heading=HOLDS)

    Path("bid.txt").write_text("We offer 1,200.\n")
    os.utime("bid.txt", (1, 1))
    expect(page.result).to_contain_text("has changed")
    assert "not for “bid.txt”" in page.add("bid.txt", heading=REFUSED)
    page.tab.get_by_text("Start again").click()
    expect(page.result).to_be_empty()


def test_a_wrong_file_is_named_and_none_is_ignored(page):
    Path("bid").write_text("bid")
    issue("bid")
    Path("cut.receipt").write_bytes(Path("bid.receipt").read_bytes()[:90])
    Path("annex").write_text("annex")
    assert "“k.key” is a secret key" in page.only("k.key", "bid", "bid.receipt", heading=MISSING)
    assert "receipt that is cut" in page.only("k.pub", "bid", "cut.receipt", heading=WRONG)
    assert "“annex”" in page.only("k.pub", "bid", "bid.receipt", "annex", heading=WRONG)
    page.remove("annex", HOLDS)
    # A document may itself look like a key.
    sigcast("keygen other")
    issue("other.pub")
    assert "“other.pub” existed" in page.only(
        "other.pub", "other.pub.receipt", "k.pub", heading=HOLDS
    )


def test_a_sender_s_key_pushes_out_none_and_other_files_are_named(page):
    os.mkdir("sent")
    sigcast("keygen sent/k")
    Path("bid").write_text("bid")
    issue("bid", by="sent/k")
    page.add("k.pub", heading=MISSING)
    assert key_id() in page.add("sent/k.pub", "bid", "bid.receipt", heading=WRONG)
    for name in ("ed25519.txt", "ed25519.pcapng"):
        Path(name).write_bytes(released(f"flows/{name}"))
    Path("revoked").write_bytes(released("forward/layers.revoked"))
    text = page.only("ed25519.txt", "ed25519.pcapng", "revoked", heading=MISSING)
    assert all(what in text for what in ("signed lines", "a capture", "a revocation"))


def test_only_a_listed_server_s_receipt_dates_evidence_under_a_list(page):
    for name in ("sealed.evidence", "sealed.pub", "sealed.seal.receipt", "notary.pub"):
        Path(name).write_bytes(released(f"forward/{name}"))
    sigcast("keygen root")
    signer, notary = '[[key]]\nfile = "sealed.pub"\n', '[[key]]\nfile = "notary.pub"\n'
    for text, heading in [
        (signer, REFUSED),
        (signer + notary + 'streams = ["other"]\n', REFUSED),
        (signer + notary + 'streams = ["receipts"]\n', HOLDS),
    ]:
        sign_list(text)
        given = ["sealed.evidence", "sealed.seal.receipt", "notary.pub", "list", "root.pub"]
        page.only(*given, heading=heading)


def test_text_from_files_stays_text(page):
    markup = "<img src=x onerror=alert(1)><script>alert(1)</script>"
    name = "<b>a\u202etxt.exe"
    Path(name).write_text(f"{markup}\npay \u202e001\x1b\n{'w' * 500}")
    issue(name, issued=True)
    text = page.add("k.pub", f"{name}.issued", heading=HOLDS)
    assert markup in text and r"pay \u{202e}001\u{1b}" in text
    assert page.tab.locator("img, main b, main script").count() == 0
    assert "\u202e" not in page.tab.locator("main").inner_text()
    with page.tab.expect_download() as saved:
        page.tab.get_by_text("Save the content").click()
    assert saved.value.path().read_bytes() == Path(name).read_bytes()
    Path("changed").write_bytes(Path(f"{name}.issued").read_bytes() + b" ")
    assert "text was changed" in page.only("k.pub", "changed", heading=REFUSED)
    issue("changed")
    page.add("changed.receipt", heading=WRONG)


def test_a_log_s_line_under_a_trust_list(page):
    sigcast("keygen root")
    Path("auth.log").write_text("first\nroot logged in\n")
    sigcast("log sign --key k.key auth.log")
    sigcast("log export --key k.pub auth.log --line 2 proof")
    sign_list('[[key]]\nfile = "k.pub"\n', "--ends 2020-01-01")
    assert f"Its id is {key_id('root')}" in page.add("proof", "list", "k.pub", heading=MISSING)
    text = page.add("root.pub", heading=HOLDS)
    for part in ("line 2 of the log “auth.log”", "root logged in", "list ended on 1 January 2020"):
        assert part in text
    assert f"Compare {key_id('root')}" in text
    # The key itself is still among the files, and does not override the list.
    sign_list('[[key]]\nfile = "k.pub"\n[[revoked]]\nfile = "k.pub"\n')
    assert "revokes its key" in page.add("list", heading=REFUSED)


def test_sealed_evidence_with_its_receipt_by_keyboard(page):
    names = ["sealed.evidence", "sealed.pub", "sealed.seal.receipt", "notary.pub"]
    for name in names:
        Path(name).write_bytes(released(f"forward/{name}"))
    with page.tab.expect_file_chooser() as chooser:
        page.tab.keyboard.press("Tab")
        page.tab.keyboard.press("Space")
    chooser.value.set_files(names)
    assert "Existed by\n1 January 2025 at 00:00:03 UTC" in page.shows(HOLDS)
    page.tab.keyboard.press("Tab")
    page.tab.keyboard.press("Enter")
    assert "Add the proof" not in page.shows(MISSING)
    expect(page.tab.get_by_label("Remove sealed.pub")).to_be_focused()


def test_a_gigabyte_is_hashed_with_progress_and_a_change_ends_that(page):
    with open("large", "wb") as file:
        file.truncate(10**9)
    issue("large")
    is_midway = (
        "(it => it && it.value > 0 && it.value < it.max)(document.querySelector('progress'))"
    )
    page.tab.set_input_files("#chooser", ["large", "large.receipt", "k.pub"])
    while not page.tab.evaluate(is_midway):
        assert page.result.locator("h2").count() == 0
    page.remove("large", MISSING)
    assert "1,000,000,000 bytes" in page.add("large", heading=HOLDS)


def test_the_page_is_small_and_names_no_folder_of_this_machine():
    text = portable.page().read_text()
    assert len(text.encode()) <= 1_500_000 and "curve25519-dalek" in text
    [module] = ROOT.glob(
        f"{os.environ.get('CARGO_TARGET_DIR', 'target')}/sigcast-web/*/small/*.wasm"
    )
    assert b"registry/src" not in module.read_bytes() and bytes(ROOT) not in module.read_bytes()


def test_the_manual_s_examples_type_check_and_run():
    place, page = project(), (ROOT / "docs/reference/web.md").read_text()
    for name in ("office.pub", "document.bin", "plain.receipt"):
        (place / name).write_bytes(released(f"receipts/{name}"))
    [example] = re.findall(r"^```js\n(.*?)^```", page, re.S | re.M)
    for old, new in [
        ("notary.pub", "office.pub"),
        ("bid.pdf.", "plain."),
        ("bid.pdf", "document.bin"),
    ]:
        example = example.replace(old, new)
    (place / "example.js").write_text(example)
    assert b"2025" in tool("node example.js", cwd=place)
    (place / "typed.ts").write_text("""
        import { verifyEvidence } from "sigcast";
        const result = await verifyEvidence({ keys: [""] }, "");
        // @ts-expect-error: a refusal has no content.
        result.content;
        if (result.verified && result.kind === "line") result.line.toFixed();
    """)
    tool(
        f"{ROOT}/web/node_modules/.bin/tsc --noEmit --strict --module nodenext typed.ts", cwd=place
    )


def test_the_package_s_options_and_errors():
    sigcast("keygen root")
    key, root = Path("k.pub").read_text(), Path("root.pub").read_text()
    sign_list('[[key]]\nfile = "k.pub"\n')
    early = {"list": Path("list").read_text(), "root": root}
    sign_list('[[revoked]]\nfile = "k.pub"\n')
    late = {"list": Path("list").read_text(), "root": root}

    def sent(age):
        [proof] = signer_of("k").sign([("t", b"p")], now=datetime.now(UTC) - timedelta(seconds=age))
        return {"topic": "t", "payload": "p", "proof": proof}

    new, old, options = sent(0), sent(3600), {"maxAge": 600_000, "markRepeats": True}
    batch = [new, new, old, new | {"proof": None}, sent(0) | {"payload": None}]
    Path("d").write_bytes(os.urandom(5 << 20))
    issue("d")
    receipt = Path("d.receipt").read_text()
    smuggling = new | {"headers": [["a", "b", "t", "p", None, new["proof"], 0]]}
    answers, streamed, *wrong, [smuggled] = in_node(
        [
            ["messages", early, options, batch, late, early, [sent(0)]],
            ["verifyReceipt", {"keys": [key]}, receipt, {"stream": os.path.abspath("d")}],
            ["verifyReceipt", {"keys": [Path("k.key").read_text()]}, receipt, ""],
            ["verifyReceipt", {"keys": []}, receipt, ""],
            ["verifyReceipt", late | {"root": key}, receipt, ""],
            ["verifyReceipt", {"keys": [key]}, receipt, {"sha256": None}],
            ["verifyEvidence", {"keys": [key]}, "", {"receipt": receipt}],
            ["messages", {"keys": [key]}, {"maxAge": -1}],
            ["messages", {"keys": [key]}, {"max_age": 1}],
            ["verifyReceipt", {"keys": [key]}, receipt, "", "00" * 32],
            ["verifyEvidence", {"keys": [key]}, "", "stream"],
            ["verifyEvidence", {"keys": key.encode()}, ""],
            ["verifyReceipt", {"keys": [key]}, receipt, {"stream": os.path.abspath("gone")}],
            ["messages", {"keys": [key]}, {}, [smuggling, new | {"payload": "forged"}]],
        ]
    )
    reasons = [verdict.get("reason") for verdict in answers[0] + answers[-1]]
    assert reasons == [None, "duplicate", "stale", "unsigned", "bad_signature", "unknown_key"]
    assert streamed["verified"] and streamed["keyId"].startswith(key_id())
    thrown = [answer["thrown"].split(":")[0] for answer in wrong]
    assert thrown == ["SetupError"] * 5 + ["TypeError"] * 5 + ["Error"]
    assert [verdict["verified"] for verdict in smuggled] == [False, False]
