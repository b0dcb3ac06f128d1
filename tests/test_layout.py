"""The rules that keep the book and the package in order."""

import ast
import re

LEVELS = ["support", "data", "evaluation", "models", "training", "debiasers strategies idxcb"]
LEVELS += ["experiments", "reports", "workflows", "commands"]
RANK = {folder: rank for rank, level in enumerate(LEVELS) for folder in level.split()}


def test_modules_import_only_from_earlier_folders(root):
    faults = []
    for file in (root / "hatedebias").glob("*/*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("hatedebias."):
                here, there = file.parent.name, node.module.split(".")[1]
                if there != here and RANK[there] >= RANK[here]:
                    faults.append(f"{here}/{file.name} imports {node.module}")
    assert not faults


def test_the_sidebar_lists_every_page(root):
    listed = set(re.findall(r"[\w/]+\.ipynb", (root / "_quarto.yml").read_text()))
    pages = {page.relative_to(root / "nbs").as_posix() for page in (root / "nbs").rglob("*.ipynb")}
    assert listed == {page for page in pages if ".ipynb_checkpoints" not in page}
