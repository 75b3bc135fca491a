"""The manual's links lead somewhere, and the README leads to every page."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from program import ROOT

DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "SECURITY.md", *DOCS]

CODE_BLOCK = re.compile(r"^ *(`{3,}).*?^ *\1$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"(`+)(?:(?!\n\n).)+?\1", re.DOTALL)
HEADING = re.compile(r"^#{1,6} +(.+?)(?: +#+)? *$", re.MULTILINE)
# An inline link or image, the definition of a reference link, or an attribute in HTML.
TARGET = re.compile(r'(?:\]\(|^\[[^\]^]+\]: +|\b(?:href|src)=")([^\s)"]+)', re.MULTILINE)


def anchors(text):
    """The anchors that GitHub gives a page's headings."""
    found = []
    for heading in HEADING.findall(CODE_BLOCK.sub("", text)):
        shown = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", heading)
        anchor = first = re.sub(r"[^\w\- ]", "", shown.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{first}-{repeats}"
        found.append(anchor)
    return found


def links(page):
    """The file and the anchor of each relative link. A link without an anchor has an empty one."""
    prose = CODE_SPAN.sub("", CODE_BLOCK.sub("", page.read_text()))
    for url in map(urlsplit, TARGET.findall(prose)):
        if not url.scheme and not url.netloc:
            file = page.parent / unquote(url.path) if url.path else page
            yield file.resolve(), unquote(url.fragment)


def broken_links(page):
    return [
        (file, anchor)
        for file, anchor in links(page)
        if not file.exists()
        or (anchor and not (file.suffix == ".md" and anchor in anchors(file.read_text())))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    linked = {file for file, _ in links(readme)}
    assert [page for page in others if page.resolve() not in linked] == []


def test_anchors_follow_githubs_rules():
    text = "# A key's `--max_age`, [again](x.md)\n## Twice\n```sh\n# comment\n```\n### Twice\n"
    assert anchors(text) == ["a-keys---max_age-again", "twice", "twice-1"]


def test_a_missing_file_or_anchor_is_found(tmp_path):
    page = tmp_path.resolve() / "page.md"
    page.write_text(
        "# Top\n[fine](#top) [`fine`](page.md#top) [far](https://example.org/#x) `[code](no.md)`\n"
        "[two\nlines](page.md#gone) ![image](gone.svg)\n\n[defined]: gone.md\n"
    )
    found = [(file.name, anchor) for file, anchor in broken_links(page)]
    assert found == [("page.md", "gone"), ("gone.svg", ""), ("gone.md", "")]
