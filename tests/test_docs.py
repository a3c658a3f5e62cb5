"""What the docs and the source point to exists."""

import re

from tests.helpers import REPOSITORY

PAGES = [path for folder in (".", "docs", "data", "outputs") for path in sorted((REPOSITORY / folder).glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def exists(folder, link):
    """Anchors are spelt as GitHub makes them of headings."""
    name, _, anchor = link.partition("#")
    if not (anchor and (folder / name).is_file()):
        return (folder / name).exists()
    headings = re.findall(r"^#+ (.*)", prose(folder / name), flags=re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_exists():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
    links = [(page, page.name + link if link.startswith("#") else link) for page, link in links]
    assert links
    assert [(page.name, link) for page, link in links if not exists(page.parent, link)] == []


def test_every_source_path_in_the_docs_exists():
    pages = [page for page in PAGES if page.name != "CHANGELOG.md"]  # it may name what is gone
    pattern = r"\b(?:czsl|configs|scripts|tests)/[\w/.]+(?:/|\.py|\.yaml|\.csv)(?![\w.])"
    paths = {path for page in pages for path in re.findall(pattern, page.read_text(encoding="utf-8"))}
    assert paths
    assert [path for path in paths if "NAME" not in path and not (REPOSITORY / path).exists()] == []


def test_every_page_that_the_source_names_exists():
    files = [
        file for glob in ("czsl/**/*.py", "scripts/**/*.py", "configs/**/*.yaml") for file in REPOSITORY.glob(glob)
    ]
    pattern = r"docs/[\w-]+\.md(?:#[\w-]+)?"
    named = [(file, link) for file in files for link in re.findall(pattern, file.read_text(encoding="utf-8"))]
    assert named
    assert [(file.name, link) for file, link in named if not exists(REPOSITORY, link)] == []
