"""The rules that keep the book and the package in order."""

import ast
import json
import re
from importlib.util import resolve_name

LEVELS = ["support", "data", "evaluation", "models", "training", "debiasers strategies idxcb"]
LEVELS += ["store", "experiments", "reports", "auditing", "shipping", "repair"]
RANK = {folder: rank for rank, level in enumerate(LEVELS) for folder in level.split()}


def pages(root):
    for page in (root / "nbs").rglob("*.ipynb"):
        if ".ipynb_checkpoints" not in page.parts:
            yield page.relative_to(root / "nbs"), json.loads(page.read_text(encoding="utf-8"))["cells"]


def test_modules_import_only_from_earlier_folders(root):
    faults, crossings = [], 0
    for file in (root / "hatedebias").glob("*/*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                here = file.parent.name
                name = resolve_name("." * node.level + (node.module or ""), f"hatedebias.{here}")
                there = name.split(".")[1] if name.startswith("hatedebias.") else here
                if there != here:
                    crossings += 1
                    faults += [f"{here}/{file.name} imports {name}"] * (RANK[there] >= RANK[here])
    assert not faults and crossings > 200


def test_the_sidebar_lists_every_page(root):
    listed = set(re.findall(r"[\w/]+\.ipynb", (root / "_quarto.yml").read_text()))
    assert listed == {page.as_posix() for page, _ in pages(root)}


def test_a_title_cell_holds_nothing_that_the_site_would_drop(root):
    """nbdev turns the first cell into the page's title and description, and discards the rest of it."""
    for page, cells in pages(root):
        assert re.fullmatch(r"# .+(\n\n> .+)?\s*", "".join(cells[0]["source"])), page


def test_a_page_opens_with_prose(root):
    assert not [str(page) for page, cells in pages(root) if cells[1]["cell_type"] != "markdown"]


def test_a_page_that_exports_code_shows_it_at_work(root):
    exporting = {str(page): cells for page, cells in pages(root) if "#| default_exp" in str(cells)}
    assert not [page for page, cells in exporting.items() if not any(cell.get("outputs") for cell in cells)]


def test_links_between_pages_lead_somewhere(root):
    links = [
        (page, link)
        for page, cells in pages(root)
        for link in re.findall(r"\]\(([\w./]+\.(?:ipynb|png))[#)]", json.dumps(cells))
    ]
    assert len(links) > 100
    assert not [f"{page}: {link}" for page, link in links if not (root / "nbs" / page.parent / link).exists()]
