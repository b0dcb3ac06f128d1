"""The rules that keep the book and the package in order."""

import ast
import json
import re
from importlib.util import resolve_name

LEVELS = ["support", "data", "evaluation", "models", "training", "debiasers strategies idxcb"]
LEVELS += ["store", "experiments", "reports", "auditing", "shipping", "repair"]
RANK = {folder: rank for rank, level in enumerate(LEVELS) for folder in level.split()}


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
    pages = {page.relative_to(root / "nbs").as_posix() for page in (root / "nbs").rglob("*.ipynb")}
    assert listed == {page for page in pages if ".ipynb_checkpoints" not in page}


def test_a_title_cell_holds_nothing_that_the_site_would_drop(root):
    """nbdev turns the first cell into the page's title and description, and discards the rest of it."""
    for page in (root / "nbs").rglob("*.ipynb"):
        first = "".join(json.loads(page.read_text(encoding="utf-8"))["cells"][0]["source"])
        assert re.fullmatch(r"# .+(\n\n> .+)?\s*", first), page.name
