"""The manual holds together: its links lead somewhere, and its diagram shows only legal moves."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from postbell.schema.states import LEGAL_MOVES, State

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def links(page):
    """The relative ones, each as a file and an anchor."""
    for target in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        url = urlsplit(target)
        if not url.scheme:
            yield (page.parent / unquote(url.path) if url.path else page).resolve(), url.fragment


def anchors(page):
    """As GitHub makes them, which numbers a heading's repeats."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    slugs = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in PAGES[1:] if page.resolve() not in linked] == []


def test_the_state_diagram_has_every_state_and_only_legal_moves():
    moves = re.findall(r"(?m)^ +(\w+) --> (\w+)", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    assert {state for move in moves for state in move} == set(State)
    assert [(old, new) for old, new in moves if State(new) not in LEGAL_MOVES[State(old)]] == []
