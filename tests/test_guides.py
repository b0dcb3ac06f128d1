"""The guides' shell commands run in order, and the Python of the researchers' guides needs only public names.

A command runs as printed, in this process, except that its corpus, encoder, orders and seeds shrink to a toy's.
"""

import json
import re
import shlex
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
from papermill.cli import papermill
from repair_logs import biased_network
from tiny_models import make

import hatedebias
from benchmarks import audit_guide, repair_guide
from benchmarks.sampling import MODEL
from hatedebias.data.demo import demo_posts
from hatedebias.data.sessions import demo_sessions

GUIDES = [
    "first_experiment",
    "compare_methods",
    "add_a_method",
    "own_benchmark",
    "swear_word_bias",
    "gpus_and_clusters",
]
# These lines install the package, or need a GPU, a cluster or hours.
NOT_RUN = re.compile(r"make |source |pip |python -m benchmarks\.|.* --scheduler ")
TOY = {"model": "demo", "preset": "quick", "device": "cpu", "epochs": "1"}
POSTS = TOY | {"data": "posts.csv", "attributes": "age,gender,country,ethnicity"}
SESSIONS = TOY | {"source": "sessions.csv", "lexicon": "demo", "folds": "1", "workers": "0"}
# What each command gets, over the guide's own flags.
SHRUNK = {
    "run": POSTS,
    "run.ipynb": POSTS,
    "sweep": POSTS | {"workers": "0", "orders": "ag"},
    "idxcb": SESSIONS,
    "run_idxcb.ipynb": SESSIONS,
}
# And what replaces these flags, where the guide gives them.
SHRUNK_IF_GIVEN = {"seeds": "0,1", "target": "other_sessions.csv", "beta": "0.1,1", "lengths": "2"}
SHRUNK_IF_GIVEN |= {"gamma": "0.05,0.1", "alpha": "0.1", "sigma": "0.1"}


def cells(root, guide, kind):
    page = json.loads((root / f"nbs/guides/{guide}.ipynb").read_text(encoding="utf-8"))
    return ["".join(cell["source"]) for cell in page["cells"] if cell["cell_type"] == kind]


def commands(root, guide):
    blocks = re.findall(r"(?ms)^```(?:sh)?\n(.*?)^```", "\n".join(cells(root, guide, "markdown")))
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [
        shlex.split(line, comments=True)
        for line in lines
        if not re.match("#|$", line) and not NOT_RUN.match(line)
    ]


def shrunk(command, given):
    small = SHRUNK.get(command, {}) | {name: SHRUNK_IF_GIVEN[name] for name in given.keys() & SHRUNK_IF_GIVEN}
    if given.get("data") == "moderated.csv":  # the reader's own table
        small = TOY
    if "de,fc" in given.get("method", ""):  # 500 episodes are slow, and few rows here hold any one word
        small |= {"episodes": "2", "fc-support": "1"}
    return given | small


def write_the_readers_files(root):
    posts = demo_posts(240)
    posts.to_csv("posts.csv", index=False)
    own = {"Post": posts.text, "Decision": posts.label.map({0: "keep", 1: "remove"}), "User": posts.author}
    posts[[]].assign(**own, Age=posts.age, Forum=posts.country).to_csv("moderated.csv", sep=";", index=False)
    for seed, name in enumerate(["sessions.csv", "other_sessions.csv"]):
        demo_sessions(100, seed)[["text", "label"]].to_csv(name, index=False)
    (parity,) = (cell for cell in cells(root, "add_a_method", "code") if cell.startswith("class Parity"))
    Path("parity.py").write_text(f"from hatedebias import Method\n\n\n{parity}\n")


def run_command(cli, command, *words):
    "Each flag takes the next word as its value, unless that is a flag too."
    pairs = zip(words, [*words[1:], "--"])
    given = {flag[2:]: None if value[:2] == "--" else value for flag, value in pairs if flag[:2] == "--"}
    flags = [word for name, value in shrunk(command, given).items() for word in (f"--{name}", value) if word]
    arguments = takewhile(lambda word: word[:2] != "--", words)
    status, printed, error = cli(command, *arguments, *flags)
    assert status == 0 and printed, f"{command} {shlex.join(words)}\n{error}"


def run_notebook(root, notebook, *words):
    "papermill puts the parameters in, and the cells run here: a kernel would import torch again."
    assert set(words[::3]) == {"-p"}
    parameters = shrunk(notebook, dict(zip(words[1::3], words[2::3])))
    flags = [word for pair in parameters.items() for word in ("-p", *pair)]
    papermill([str(root / notebook), "ready.ipynb", "--prepare-only", *flags], standalone_mode=False)
    names = {}
    for cell in nbformat.read("ready.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source, names)


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guides_commands_run_in_order(guide, root, cli):
    write_the_readers_files(root)
    found = commands(root, guide)
    assert found
    for program, *words in found:
        if program == "papermill":
            run_notebook(root, *words)
        elif program == "python":
            exec(words[1].replace("'))", f"', **{POSTS | {'epochs': 1}}))"))
        else:
            assert program == "hatedebias"
            run_command(cli, *words)


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_shows_only_public_names(guide, root):
    "Whatever a guide shows is promised to keep working."
    shown = [cell for cell in cells(root, guide, "code") if not cell.startswith("#| hide")]
    assert not re.findall(r"(?:from|import) hatedebias\.\S+", "\n".join(shown))


def test_the_audit_guides_commands_run_in_order(cli):
    "Synthetic posts stand in for the corpus, and for toxic-bert a tiny model, whose scores are then given a bias."
    posts, statuses = demo_posts(2500)[["text", "label"]], []
    flags = np.where(posts.label == 1, 0.8, np.where(posts.text.str.contains("darn|heck|dang"), 0.6, 0.05))
    posts["score"] = np.where(np.random.default_rng(0).random(len(posts)) < flags, 0.9, 0.1)
    audit_guide.write_files(posts, demo_posts(300, seed=1))
    make(Path("tiny"))

    def run(words):
        words = ["tiny" if word == audit_guide.MODEL else word for word in words]
        status, printed, error = cli(*words, *([] if words[0] == "predict" else ["--lexicon", "demo"]))
        assert printed and status in ((0, 1) if "--against" in words else (0,)), f"{words}\n{error}"
        statuses.append(status)
        if words[0] == "predict":
            scored = pd.read_csv("scored.csv")
            scores = {"score": posts.score, "prediction": posts.score.round().astype(int)}
            assert list(scored)[-2:] == list(scores)
            scored.assign(**scores).to_csv("scored.csv", index=False)

    audit_guide.follow(posts, run)
    assert len(statuses) == 8
    assert all(Path(folder, "audit.html").exists() for folder in ("audit", "reviewed", "gate"))


def test_the_repair_and_ship_guides_commands_run_in_order(cli, monkeypatch, tmp_path_factory):
    "Synthetic posts stand in for the corpus, and a tiny model that was taught to flag swearing for toxic-bert."
    posts = demo_posts(12_000)
    monkeypatch.setattr("hatedebias.data.sessions.load_sessions", lambda name: SimpleNamespace(table=posts))
    repair_guide.write_files()
    monkeypatch.setattr("hatedebias.repair.fitting.FOLDS", 4)
    for name, rows in {"log.csv": 1200, "fresh.csv": 600, "july.csv": 600, "larger.csv": 900}.items():
        pd.read_csv(name)[:rows].to_csv(name, index=False)
    tiny = biased_network(tmp_path_factory.getbasetemp())

    for words in repair_guide.commands():
        command, offline = words[0], [] if words[0] == "predict" else ["--lexicon", "demo"]
        if command == "debias" and "patched/model" not in words:
            offline += ["--encoder", "none"] if "--score" in words else ["--generated", "0", "--epochs", "2"]
        status, printed, error = cli(*(tiny if word == MODEL else word for word in words), *offline)
        is_gate = command in ("debias", "export") or "--against" in words
        assert printed and status in ((0, 1) if is_gate else (0,)), f"{words}\n{error}"

    for folder, kind in {"patched": "patch", "fixed": "network"}.items():
        metrics = json.loads(Path(folder, "metrics.json").read_text(encoding="utf-8"))
        assert (metrics["kind"], metrics["shipped"]) == (kind, "repair")
    assert json.loads(Path("july/metrics.json").read_text(encoding="utf-8"))["months"]
    names = {"hatedebias": hatedebias, "posts": ["a post"], "vendor_scores": [0.3]}
    exec(repair_guide.blocks("ship", "python")[0], names)
    assert len(names["flagged"]) == 1 and Path("served/model.onnx").is_file()
