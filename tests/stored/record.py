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
from hatedebias.data.conversations import demo_sessions
from hatedebias.data.demo import demo_posts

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
CLASSES = ("Method", "Strategy", "Replay", "Run")


def call(line):
    folders = {run.config["method"]: f"runs/results/{run.folder.name}" for run in hatedebias.stored_runs()}
    line = re.sub(r"\{(.+?)\}", lambda found: folders[found[1]], line)
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            status = main(line.split())
        except SystemExit as stop:  # --help
            status = stop.code
    text = out.getvalue()
    return {"command": line, "status": status, "printed": json.loads(text) if "--json" in line else text}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]


def interface():
    "Flags, signatures, and each built-in method's settings."
    from hatedebias.training.method import ALIASES, REGISTRY

    public = {name: getattr(hatedebias, name) for name in hatedebias.__all__}
    functions = {name: value for name, value in public.items() if inspect.isfunction(value)}
    for name in CLASSES:
        ours = inspect.getmembers(public[name], inspect.isfunction)
        ours = [(k, f) for k, f in ours if f.__module__.startswith("hatedebias") and not k.startswith("_")]
        functions |= {f"{name}.{key}": function for key, function in ours}
    commands = sorted({line.split()[0] for line in COMMANDS.values()})
    methods = {name: kind for name, kind in sorted(REGISTRY.items()) if name != "parity"}
    return {
        "names": sorted(public),
        "signatures": {name: signature(function) for name, function in functions.items()},
        "flags": {
            c: sorted({*re.findall(r"(?m)^  (--[\w-]+)", call(f"{c} --help")["printed"])}) for c in commands
        },
        "methods": {name: sorted(kind.settings()) for name, kind in methods.items()},
        "aliases": sorted(ALIASES),
    }


def inputs(checkout):
    posts = demo_posts(1200, seed=5)
    posts[["text", "label", "author", "age", "gender"]].to_csv("posts.csv", index=False)
    demo_sessions(200)[["text", "label"]].to_csv("sessions.csv", index=False)
    cells = json.loads((checkout / "nbs/guides/add_a_method.ipynb").read_text())["cells"]
    (parity,) = (text for cell in cells if (text := "".join(cell["source"])).startswith("class Parity"))
    Path("parity.py").write_text(f"from hatedebias import Method\n\n\n{parity}\n")
    for name in ("run.ipynb", "run_idxcb.ipynb"):
        shutil.copyfile(checkout / name, name)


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
        inputs(Path(hatedebias.__path__[0]).parent)
        done = {name: call(line) for name, line in COMMANDS.items()}
        for name, value in (("commands", done), ("interface", interface())):
            text = json.dumps(value, indent=1).replace(f"{folder}/", "")
            Path(f"{name}.json").write_text(text + "\n")
        slim()
