"""The rules that keep the book and the package in order."""

import ast
import json
import re
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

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


def import_graph(package):
    """Each module of `package`, and the modules of it that it imports anywhere, even inside a function."""
    files = [file for file in package.rglob("*.py") if file.name != "__init__.py"]
    modules = {".".join(file.relative_to(package.parent).with_suffix("").parts): file for file in files}
    graph = {}
    for module, file in modules.items():
        named = set()
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                named |= {source, *(f"{source}.{alias.name}" for alias in node.names)}
        graph[module] = named & modules.keys()
    return graph


def test_imports_form_no_circle(root):
    graph = import_graph(root / "hatedebias")
    assert "hatedebias.models.scorer" in graph["hatedebias.models.serving"]  # imported inside a function
    TopologicalSorter(graph).prepare()  # its error lists a circle


def test_a_circle_hidden_in_a_function_is_found(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "first.py").write_text("from . import second\n")
    (package / "second.py").write_text("def later():\n    import package.first\n")
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(package)).prepare()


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
