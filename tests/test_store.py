"""Keys decide whether work is reused. They never decide whether a stored run opens, reports or exports."""

import ast
import json
import linecache
import shutil
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

from hatedebias import InputError, Method, export, load, report, run, stored_runs, sweep
from hatedebias.data.catalog import open_data
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.config import configure
from hatedebias.experiments.options import PRESETS, Preset
from hatedebias.experiments.stages import final_weights
from hatedebias.experiments.version import METHOD_FOLDERS, TRAINS_AND_SCORES, code_version
from hatedebias.store.runs import Run, comparable
from hatedebias.support import files


@pytest.fixture
def tiny(small):
    return small | {"data": cut_down(open_data("demo"), 64), "quiet": True}


@pytest.fixture
def edit(monkeypatch):
    "Make one of the package's files read as if a line had been added."

    def add_line(name):
        assert (files.PACKAGE / name).is_file()
        before = files._module_digest
        monkeypatch.setattr(
            files, "_module_digest", lambda file: "edited" if file.match(name) else before(file)
        )

    return add_line


def plugin(term):
    Path("mine.py").write_text(
        "import hatedebias\nclass Mine(hatedebias.Method, name='test-mine'):\n"
        f"  def losses(self, model, batch, out): return {{'size': {term}}}"
    )
    return {"plugins": "mine.py"}


def orders():
    return [[run.order for run in alike] for alike in comparable(stored_runs())]


def test_editing_a_method_changes_its_key_and_editing_prose_does_not(small, tmp_path):
    def key(body):
        (tmp_path / "mine.py").write_text(
            f"import hatedebias\nclass Mine(hatedebias.Method, name='test-mine'):\n{body}"
        )
        return configure("test-mine", plugins="mine.py", **small).key

    first = key("  def losses(self, model, batch, out): return {'size': out.h.norm()}")
    assert (
        key("  'Prose.'\n\n  def losses(self, model, batch, out): return {'size': out.h.norm()}  # why")
        == first
    )
    assert key("  def losses(self, model, batch, out): return {'size': out.h.sum()}") != first


@pytest.mark.parametrize(
    "file, matters",
    [
        *((f"models/{name}.py", True) for name in ("classifier", "fast", "tokens")),
        *(
            (name, True)
            for name in ("training/loop.py", "experiments/stages.py", "strategies/clf.py", "data/lexicon.py")
        ),
        *((name, False) for name in ("reports/report.py", "experiments/options.py")),
    ],
)
def test_the_key_covers_what_trains_and_scores(small, edit, file, matters):
    before = configure("clf+cl", **small).key
    edit(file)
    assert (configure("clf+cl", **small).key != before) == matters


def test_the_key_covers_what_the_training_code_imports():
    "Apart from the plumbing that cannot change a score."
    plumbing = {"files", "formatting", "messages", "options", "result", "templates", "writer"}
    for folder in ("training", *METHOD_FOLDERS):
        for file in (files.PACKAGE / folder).glob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and (
                    node.level == 2 or node.module.startswith("hatedebias.")
                ):
                    other, module = node.module.removeprefix("hatedebias.").split(".")
                    covered = {other, f"{other}/{module}.py"} & set(TRAINS_AND_SCORES)
                    assert covered or (other == "support" and module in plumbing), (file.name, node.module)


def test_a_methods_own_version_ignores_other_methods(small, edit):
    before = configure("clf+cl", **small).method_code
    edit("debiasers/adversarial.py")
    assert configure("clf+cl", **small).method_code == before
    edit("strategies/clf.py")
    assert configure("clf+cl", **small).method_code != before


MINE = "class Mine(Method):\n  def losses(self, model, batch, out): return {'size': %s * out.h.norm()}\n"


@pytest.fixture
def notebook(monkeypatch):
    "Run cells as IPython does, and return the version of the class `Mine`."
    variables = {"__name__": "notebook", "Method": Method, "torch": torch}

    def execute(*cells, kept=True):
        for cell in cells:
            name = f"cell-{files.digest(cell, kept)}"
            if kept:
                monkeypatch.setitem(linecache.cache, name, (0, None, cell.splitlines(True), name))
            exec(compile(cell, name, "exec"), variables)
        return code_version([variables["Mine"]])

    return execute


def test_a_cell_is_reused_until_its_definitions_or_constants_change(notebook):
    first = notebook("SCALE = 2", MINE % "SCALE * torch.ones(1)")
    assert notebook("out = object()", MINE % "SCALE * torch.ones(1)" + "seed = 1  # why") == first
    assert not set(notebook("SCALE = 3")) & set(first)
    assert not set(notebook("SCALE = 2", "Mine.pull = 5")) & set(first)
    assert not set(notebook(MINE % "SCALE * torch.zeros(1)")) & set(first)


def test_a_base_class_in_another_cell_counts(notebook):
    child = "class Mine(Base):\n  def end(self, model, stage): Base.end(self, model, stage)"
    first = notebook((MINE % 1).replace("Mine", "Base"), child)
    assert notebook() == first
    assert not set(notebook((MINE % 2).replace("Mine", "Base"), child)) & set(first)


@pytest.mark.parametrize(
    "cells, kept",
    [
        (["def scale(): return 2", MINE % "scale()"], True),
        (["SCALE = torch.ones(1)", MINE % "SCALE"], True),
        (
            [
                "def make(s):\n class Mine(Method):\n  def losses(self, *_): return s\n return Mine\nMine = make(2)"
            ],
            True,
        ),
        ([MINE % 2], False),  # a plain prompt keeps no source
    ],
)
def test_a_method_in_doubt_trains_again_and_its_seeds_stay_together(notebook, cells, kept):
    (code, method_code), (again, method_again) = notebook(*cells, kept=kept), notebook()
    assert code != again and method_code == method_again


def test_an_edited_helper_in_another_cell_is_another_version_in_reports(notebook):
    _, before = notebook("def scale(): return 2", MINE % "scale()")
    assert notebook("def scale(): return 3")[1] != before


def test_a_module_and_the_modules_that_it_imports_count(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def version(scale, more="", started_later=True):
        (tmp_path / "my_helper.py").write_text(f"def scale(): return {scale}")
        (tmp_path / "my_method.py").write_text(
            f"import my_helper\nfrom hatedebias import Method\n{MINE % 'my_helper.scale()'}{more}"
        )
        monkeypatch.setattr(
            "hatedebias.experiments.version.STARTED", time.time() + (60 if started_later else -60)
        )
        try:
            return code_version([import_module("my_method").Mine])
        finally:
            del sys.modules["my_method"], sys.modules["my_helper"]

    code, method_code = version(2)
    assert version("2  # why") == (code, method_code)
    assert version(3)[0] != code
    assert version(2, "seed = 1")[0] != code and version(2, "seed = 1")[1] == method_code
    assert version(2, started_later=False)[0] != version(2, started_later=False)[0]


@pytest.fixture
def dropped(root):
    "Runs of `spare` and `recommended`, as the release that had them stored them."
    shutil.copytree(root / "tests/stored/dropped_methods", "runs")
    return {stored.config["method"]: stored for stored in stored_runs()}


def exports_its_scores(stored):
    export(stored, stored.folder.name)
    scores = load(stored.folder.name).score(list(open_data("demo").held_out["test"]["text"][:100]))
    np.testing.assert_allclose(scores, stored.scores[-1][:100], atol=1e-3)  # counterweight magnifies rounding


def test_runs_of_dropped_methods_open_report_and_export(dropped):
    assert list(dropped) == ["finetune+spare", "recommended"]
    reported = report().document().markdown()
    for method, stored in dropped.items():
        with pytest.raises(InputError, match="method|recommended"):
            configure(method)
        saved = json.loads((stored.folder / "metrics.json").read_text())
        assert (stored.metrics["aab"], stored.config) == (pytest.approx(saved["aab"]), saved["config"])
        assert method in str(stored) and method in reported
        exports_its_scores(stored)


def test_dropped_weights_of_a_dropped_method_come_back_if_its_parts_remain(dropped):
    for file in Path().glob("runs/stages/*/weights.*"):
        file.unlink()
    exports_its_scores(dropped["recommended"])
    with pytest.raises(InputError, match="cannot be retrained: this release has no method 'spare'"):
        export(dropped["finetune+spare"], "model")
    assert not Path("model").exists()


def test_dropped_weights_come_back_after_an_edit_and_a_new_default(tiny, edit, monkeypatch):
    (stored,) = sweep("er+cl+fgm", "ag", workers=0, keep_weights=True, **tiny).runs  # two parts have an alpha
    kept = {name: weight.clone() for name, weight in final_weights(stored).items()}
    for file in Path().glob("runs/stages/*/weights.*"):
        file.unlink()
    edit("training/loop.py")
    monkeypatch.setitem(PRESETS, "quick", Preset({"epochs": 2}, {"er+cl+fgm": {"radius": 0.1}}))
    torch.testing.assert_close(final_weights(stored, "cpu", data=tiny["data"]), kept, rtol=0, atol=0)
    assert len(list(Path().glob("runs/stages/*/weights.*"))) == len(stored_runs()) == 1


def test_a_run_from_before_fc_had_a_limit_is_retrained_without_one(tiny):
    strong = {"lexicon": "demo", "fc_support": 1, "fc_rate": 5, "batch_size": 8, "workers": 0, **tiny}
    old, new = (sweep("vanilla+fc", "a", fc_limit=limit, **strong).runs[0] for limit in ("none", 1))
    assert not np.allclose(old.scores, new.scores, atol=1e-3)
    record = json.loads((old.folder / "run.json").read_text())
    del record["config"]["settings"]["fc_limit"], record["config"]["overrides"]["fc_limit"]
    (old.folder / "run.json").write_text(json.dumps(record))
    for file in Path().glob("runs/stages/*/weights.*"):
        file.unlink()
    assert final_weights(Run(old.folder), "cpu", data=tiny["data"])  # it refuses if the scores differ


def test_dropped_weights_are_refused_only_if_the_scores_differ(tiny):
    tiny |= {"epochs": 5}
    (stored,) = sweep("test-mine", "a", workers=0, **plugin("0 * out.h.sum()"), **tiny).runs
    with pytest.raises(InputError, match="scores after stage 1 now differ"):
        final_weights(stored, data=tiny["data"], **plugin("out.logits[:, 0].mean()"))
    with pytest.raises(InputError, match="scores after stage 1 now differ"):
        final_weights(stored, **plugin("0 * out.h.sum()"))  # the whole demo corpus
    assert not list(Path().glob("runs/stages/*/weights.*"))
    assert final_weights(stored, data=tiny["data"], **plugin("out.h.sum() * 0"))


def test_older_runs_count_until_the_method_is_shown_to_have_changed(tiny, edit):
    def mine(order, term="0 * out.h.sum()"):
        return run(order, "test-mine", epochs=5, **plugin(term), **tiny)

    mine("a")
    edit("debiasers/adversarial.py")
    mine("g")
    assert orders() == [["a", "g"]]
    edit("training/loop.py")
    mine("e")
    assert orders() == [["e"]]
    mine("c", "out.h.sum() * 0")  # an edit, and nothing to show that it was harmless
    assert orders() == [["c"]]
    mine("a", "out.h.sum() * 0")
    assert orders() == [["a", "c", "a"]]
    mine("a", "out.logits[:, 0].mean()")
    assert orders() == [["a"]]


def test_a_methods_quick_default_leaves_the_paper_and_stored_runs_alone(tiny, small, monkeypatch):
    old = run("a", "clf+cl", **tiny)
    monkeypatch.setitem(PRESETS, "quick", Preset({}, {"clf+cl": {"alpha": 1}}))
    new = run("a", "cl+clf", **tiny)
    assert [run.config["settings"]["alpha"] for run in stored_runs()] == [0.1, 1]
    assert "alpha" not in new.config["overrides"] and not np.array_equal(old.scores, new.scores)
    assert orders() == [["a"], ["a"]]
    for method, settings in (("clf+cl", {"preset": "paper"}), ("er+cl", {}), ("clf+cl", {"alpha": 0.1})):
        assert configure(method, **small | settings).describe().settings["alpha"] == 0.1


@pytest.mark.parametrize("method", [*PRESETS["quick"].by_method, "clf-nobir+atc"])
def test_a_method_that_does_nothing_changes_no_tuned_value_and_takes_none(small, method):
    class Idle(Method, name="test-idle"):
        alpha: float = 7.0

    alone, joined = (configure(name, **small).parts for name in (method, f"{method}+test-idle"))
    assert dict(joined) == dict(alone) | {Idle: {"alpha": 7.0}}


def test_papermill_is_not_patched_for_another_notebook(root):
    Path("other.ipynb").write_text("{}")
    program = (
        "import sys, click; stock = click.Command.invoke; sys.argv[0] = 'papermill'\n"
        "import papermill; print(click.Command.invoke is stock)"
    )
    ours = str(root / "run.ipynb")
    for words, untouched in ((["other.ipynb", ours], b"True"), ([ours], b"False")):
        assert subprocess.check_output([sys.executable, "-c", program, *words]).strip() == untouched
