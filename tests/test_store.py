"""Keys decide whether work is reused. They never decide whether a stored run opens, reports or exports."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from hatedebias import InputError, run, stored_runs, sweep
from hatedebias.data.catalog import open_data
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.config import configure
from hatedebias.experiments.options import PRESETS, Preset
from hatedebias.experiments.stages import final_weights
from hatedebias.store.runs import Run, comparable
from hatedebias.support import code


@pytest.fixture
def tiny(small):
    return small | {"data": cut_down(open_data("demo"), 64), "quiet": True}


@pytest.fixture
def edit(monkeypatch):
    "Make one of the package's files read as if a line had been added."

    def add_line(name):
        source = code._source
        monkeypatch.setattr(code, "_source", lambda file: source(file) + "\n0" * file.match(name))
        code.source_digest.cache_clear()

    yield add_line
    code.source_digest.cache_clear()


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
        *((name, True) for name in ("training/loop.py", "experiments/stages.py", "strategies/clf.py")),
        *((name, False) for name in ("debiasers/atc.py", "reports/report.py", "experiments/options.py")),
    ],
)
def test_the_key_covers_what_trains_and_scores(small, edit, file, matters):
    assert (code._PACKAGE / file).is_file()
    before = configure("clf+cl", **small).key
    edit(file)
    assert (configure("clf+cl", **small).key != before) == matters


def test_a_class_without_source_has_one_digest_in_every_process():
    def digest(scale):
        program = (
            f"from hatedebias.support.code import Definitions\nSCALE = {scale}\n"
            "class Mine:\n  def losses(self, x): return [SCALE * x for name in 'ab' if name in {'a', 'b'}]\n"
            "print(Definitions(Mine).digest)"
        )
        return subprocess.check_output([sys.executable, "-c", program])

    assert digest(1) == digest(1) != digest(2)


def test_classes_that_differ_only_in_a_captured_value_differ():
    def make(scale):
        class Mine:
            def losses(self, x):
                return scale * x

        return code.Definitions(Mine).digest

    assert make(1) == make(1) != make(2)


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
    edit("training/loop.py")
    mine("g")
    assert orders() == [["a", "g"]]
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
        assert configure(method, **small | settings).describe()["settings"]["alpha"] == 0.1


def test_papermill_is_not_patched_for_another_notebook(root):
    Path("other.ipynb").write_text("{}")
    program = (
        "import sys, click; stock = click.Command.invoke; sys.argv[0] = 'papermill'\n"
        "import papermill; print(click.Command.invoke is stock)"
    )
    ours = str(root / "run.ipynb")
    for words, untouched in ((["other.ipynb", ours], b"True"), ([ours], b"False")):
        assert subprocess.check_output([sys.executable, "-c", program, *words]).strip() == untouched
