"""Save what a release writes and prints, for tests/test_released.py to hold later versions to.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/stored/record.py tests/stored/release_X_Y

Run it once for a release, with that release's code. Never write over an earlier release's folder.
"""

import contextlib
import inspect
import io
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

import hatedebias
from hatedebias.cli import main

TOY = "--model demo --preset quick --device cpu --lr 3e-3 --quiet"
OWN = f"--data posts.csv --attributes age,gender {TOY}"
AUDIT = "--attributes age,gender --lexicon demo --resamples 199 --quiet --json"
DEBIAS = "posts.csv --model stock --attribute age --epochs 2 --device cpu --quiet --json"
COMMANDS = {
    "run": f"run --method clf+cl --order ag --epochs 3 {OWN} --json",
    "plugin": f"run --plugins parity.py --method er+parity --parity-weight 2 --order ga --epochs 3 {OWN} --json",
    "stock_run": f"run --method finetune --order a --epochs 5 {OWN} --json",
    "sweep": f"sweep --methods er --orders ag,ac --workers 0 --data demo {TOY}",
    "idxcb": f"idxcb --source sessions.csv --lexicon demo --folds 2 --epochs 5 --workers 0 --out study {TOY} --json",
    "report": "report --store runs --out report",
    "export_stock": "export {finetune} stock",
    "export_own_head": "export {clf+cl} own_head",
    "predict": "predict posts.csv --model stock --out stock.csv --quiet",
    "predict_own_head": "predict posts.csv --model own_head --out own_head.csv --quiet",
    "audit_model": f"audit posts.csv --model own_head {AUDIT}",
    "audit_scores": f"audit stock.csv --score score --threshold 0.4 --max-gap 0.05 {AUDIT}",
    "audit_decisions": f"audit stock.csv --prediction prediction {AUDIT}",
    "check_data": "check-data --data posts.csv --attributes age,gender --lexicon demo --json",
    "debias": f"debias {DEBIAS} --out debiased_by_default",
    "debias_named": f"debias {DEBIAS} --method anchor+mindiff --out debiased",
}


def call(line):
    folders = {run.config["method"]: f"runs/results/{run.folder.name}" for run in hatedebias.stored_runs()}
    line = re.sub(r"\{(.+?)\}", lambda found: folders[found[1]], line)
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = main(line.split())
    text = out.getvalue()
    return {"command": line, "status": status, "printed": json.loads(text) if "--json" in line else text}


def signature(function):
    "Each argument's name, kind and default. A default that is a function has no lasting `repr`, and is left out."
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty or callable(p.default) else repr(p.default)] for p in parameters]


def saved_page(checkout, name):
    "The Markdown that a page of the reference generated."
    cells = json.loads((checkout / f"nbs/{name}.ipynb").read_text())["cells"]
    return "".join(cells[-1]["outputs"][0]["data"]["text/markdown"])


def entries(page):
    "The names that are listed under each heading of a page."
    sections = re.split(r"(?m)^## ", page)[1:]
    return {text.split()[0]: sorted({*re.findall(r"(?m)^- \*\*`([\w-]+)", text)}) for text in sections}


def interface(checkout):
    "What the release's reference shows: signatures, classes' members, flags, and methods with their settings."
    documented = entries(saved_page(checkout, "reference/api"))
    members = {name: listed for name, listed in documented.items() if not name.islower()}
    routines = {name: getattr(hatedebias, name) for name in documented if name.islower()}
    for name, listed in members.items():
        routines |= {f"{name}.{member}": getattr(getattr(hatedebias, name), member, None) for member in listed}
    commands = entries(saved_page(checkout, "reference/commands"))
    rows = re.findall(r"(?m)^\| \[?`(.+?)`.*? \| (\w+) \|(.*)", saved_page(checkout, "reference"))
    return {
        "signatures": {name: signature(f) for name, f in routines.items() if inspect.isfunction(f)},
        "arguments": {name: listed for name, listed in documented.items() if name.islower()},
        "members": members,
        "flags": {name: [flag for flag in listed if flag.startswith("--")] for name, listed in commands.items()},
        "methods": {name: re.findall(r"`(\w+)=", rest) for name, kind, rest in rows if kind != "alias"},
        "aliases": [name for name, kind, _ in rows if kind == "alias"],
    }


def inputs(checkout):
    from hatedebias.data.demo import demo_posts
    from hatedebias.data.sessions import demo_sessions

    posts = demo_posts(1200, seed=5)
    posts[["text", "label", "author", "age", "gender"]].to_csv("posts.csv", index=False)
    demo_sessions(200)[["text", "label"]].to_csv("sessions.csv", index=False)
    cells = json.loads((checkout / "nbs/guides/add_a_method.ipynb").read_text())["cells"]
    (parity,) = (text for cell in cells if (text := "".join(cell["source"])).startswith("class Parity"))
    Path("parity.py").write_text(f"from hatedebias import Method\n\n\n{parity}\n")


def slim():
    "Drop what is large and tells nothing more. Only the last stage of clf+cl and of the plug-in keeps weights."
    runs = [run for run in hatedebias.stored_runs() if run.config["method"] in ("clf+cl", "er+parity")]
    kept = {json.loads((run.folder / "run.json").read_text())["keys"][-1] for run in runs}
    weights = [file for file in Path().glob("runs/stages/*/weights.*") if file.parent.name not in kept]
    figures = [
        file for pattern in ("*.png", "*.pdf", "*.svg", "*.tex", "lock") for file in Path().rglob(pattern)
    ]
    for file in [*weights, *figures]:
        file.unlink()
    shutil.rmtree("debiased_by_default")
    pd.read_csv("own_head.csv")[["score", "prediction"]].to_csv("own_head.csv", index=False)


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).resolve()).mkdir()
    with contextlib.chdir(folder), tempfile.TemporaryDirectory() as cache:
        os.environ.update(HATEDEBIAS_RUNS="runs", HATEDEBIAS_CACHE=cache)
        checkout = Path(hatedebias.__path__[0]).parent
        inputs(checkout)
        done = {name: call(line) for name, line in COMMANDS.items()}
        for name, value in (("commands", done), ("interface", interface(checkout))):
            text = json.dumps(value, indent=1).replace(f"{folder}/", "")
            Path(f"{name}.json").write_text(text + "\n")
        slim()
