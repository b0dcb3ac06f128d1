"""`--tensorboard`, read back with TensorBoard's own reader."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hatedebias import Method, run, run_idxcb, stored_runs, sweep
from hatedebias.data.catalog import open_data
from hatedebias.data.sessions import demo_sessions
from hatedebias.experiments.check import cut_down


@pytest.fixture
def tiny(small):
    return small | {"data": cut_down(open_data("demo"), 200), "batch_size": 4, "quiet": True}


def scalars(folder):
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {
        tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def assert_curves_of(stored):
    (folder,) = Path("runs/tensorboard").glob(f"{stored.folder.name}*")
    found, losses, history = scalars(folder), stored.losses(), stored.history()
    wanted = {f"loss/{name}": losses[name] for name in losses}
    wanted |= {
        f"{'gap' if name in stored.attributes else 'figures'}/{name}": history[name] for name in history
    }
    for tag, values in wanted.items():
        defined = [(step, value) for step, value in enumerate(values, start=1) if not np.isnan(value)]
        np.testing.assert_allclose(found.get(tag, []), defined, rtol=1e-5, err_msg=tag)
    assert found["figures/bc"][-1] == pytest.approx((len(history), stored.metrics["bc"]))


def test_it_changes_no_run_and_a_stored_run_gets_its_curves(tiny):
    plain = run("ag", "clf+cl", **tiny)
    scores, records = plain.scores, plain.records()
    assert not Path("runs/tensorboard").exists()
    for _ in range(2):
        assert run("ag", "clf+cl", tensorboard=True, **tiny).records() == records
        assert_curves_of(plain)
    shutil.rmtree("runs")
    watched = run("ag", "clf+cl", tensorboard=True, **tiny)
    assert watched.folder == plain.folder and np.array_equal(watched.scores, scores)
    assert_curves_of(watched)


class Interrupted(Method, name="test-interrupted"):
    def begin(self, model, stage, rows):
        self.steps, self.later = 0, bool(stage.earlier)

    def losses(self, model, batch, out):
        self.steps += 1
        if self.later and self.steps == 25 and Path("interrupt").exists():
            raise KeyboardInterrupt
        return {"later": 0 * out.h.sum()} if self.later else {}


def test_curves_grow_within_a_stage_and_a_resumed_run_repeats_no_step(tiny):
    Path("interrupt").touch()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run("ag", "test-interrupted", tensorboard=True, epochs=3, **tiny)
        found = scalars(*Path("runs/tensorboard").iterdir())
        steps = [step for step, _ in found["loss/classification"]]
        assert steps == list(range(1, len(steps) + 1))
        assert [step for step, _ in found["loss/later"]] == steps[-20:]
    Path("interrupt").unlink()
    assert_curves_of(run("ag", "test-interrupted", tensorboard=True, epochs=3, **tiny))


def test_each_run_of_a_sweep_has_the_stages_that_it_shares(tiny):
    runs = sweep("finetune", "ag,ac", seeds="0,1", workers=0, tensorboard=True, **tiny).runs
    assert len(list(Path("runs/tensorboard").glob("*seed=1*"))) == 2
    for stored in runs:
        assert_curves_of(stored)


def test_a_folds_figures_are_those_of_the_source():
    source, target = demo_sessions(120), demo_sessions(200, seed=1)
    toy = {"model": "demo", "lexicon": "demo", "epochs": 1, "workers": 0, "quiet": True}
    study = run_idxcb(source, target, "vanilla", folds=1, tensorboard=True, **toy)
    ((_, accuracy),) = scalars(*Path("runs/tensorboard").iterdir())["figures/accuracy"]
    assert accuracy == pytest.approx(study.pooled("source")["accuracy"].item())
    assert accuracy != pytest.approx(stored_runs()[0].metrics["accuracy"])


@pytest.mark.parametrize("command", ["run", "sweep", "idxcb"])
def test_without_tensorboard_nothing_starts(command, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    status, _, err = cli(command, "--tensorboard")
    assert status == 2 and "pip install tensorboard" in err and not Path("runs").exists()
