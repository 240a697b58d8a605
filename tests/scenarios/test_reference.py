"""The manual agrees with the code, and holds together. LAB_SNAPSHOTS=rewrite regenerates its reference."""

import os
import re

import pytest

from lab import reference
from lab.manual import DOCS, FENCE, PAGES
from lab.runs import ROOT

GENERATED = [page for page in PAGES if reference.SECTION.search(page.read_text())]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", it).lower().replace(" ", "-") for it in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", GENERATED, ids=lambda page: page.name)
def test_the_reference_is_up_to_date(page):
    text = reference.regenerated(page.read_text())
    if os.environ.get("LAB_SNAPSHOTS") == "rewrite":
        page.write_text(text)
    assert page.read_text() == text, "run LAB_SNAPSHOTS=rewrite tests/run -k reference"


def test_every_generator_fills_one_section():
    sections = [it for page in GENERATED for it in reference.SECTION.finditer(page.read_text())]
    assert sorted(it[2] for it in sections) == sorted(reference.GENERATORS)
    assert [it[2] for it in sections if "\n- " not in it[0]] == []


def test_no_flag_action_or_diagnostic_is_left_out():
    helps = "".join(reference.printed(it, "--help") for it in reference.summaries())
    flags = set(re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)", helps, re.MULTILINE)) - {"--help"}
    assert "--aws-only" in flags
    assert flags <= set(re.findall(r"- `(?:-\w, )?(--[a-z-]+)", (DOCS / "reference/commands.md").read_text()))

    plans = (DOCS / "reference/plans.md").read_text()
    assert [it for it in reference.keys_by_action() if f"| `{it}` |" not in plans] == []
    codes = re.findall(r'Self::\w+ => "(\w+)"', (ROOT / "src/plan/problem.rs").read_text())
    assert "unsafe_order" in codes
    assert [it for it in codes if f"`{it}`" not in plans] == []


def test_every_link_resolves():
    found = [(page, file, anchor) for page in PAGES for file, anchor in links(page)]
    assert [it for it in found if not it[1].exists() or (it[2] and it[2] not in anchors(it[1]))] == []


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {file for file, _ in links(readme)}
