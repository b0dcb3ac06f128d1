"""A debiaser can change each row's loss and score the training rows, and no hook is ignored in silence."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hatedebias import InputError, Method, RunError, Strategy
from hatedebias.data.catalog import open_data
from hatedebias.debiasers.weights import GroupDRO
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.config import load_methods
from hatedebias.experiments.stages import trial
from hatedebias.models.classifier import Output
from hatedebias.models.encoder import Encoder, EncoderSpec
from hatedebias.training.method import Standalone
from hatedebias.training.rows import make_subsets

STRATEGIES = [
    name
    for name, kind in load_methods().items()
    if kind.__module__.startswith("hatedebias.")
    and issubclass(kind, Strategy)
    and not issubclass(kind, Standalone)
]


@pytest.fixture(scope="module")
def tiny():
    return cut_down(open_data("demo"), 48)


@pytest.fixture
def train(tiny, monkeypatch):
    """Train `method`, in which `mine` is a debiaser with these hooks."""

    def call(method, **hooks):
        monkeypatch.setitem(load_methods(), "mine", type("Mine", (Method,), hooks))
        return trial(method, "a", data=tiny, batch_size=16)

    return call


def smoothed(self, model, batch, out):
    return {"smoothed": F.cross_entropy(out.logits, batch.label, label_smoothing=0.5)}


def test_a_debiasers_objective_replaces_the_classification_loss(train):
    plain, own = train("mine"), train("mine", objective=smoothed)
    assert list(own.losses[0]) == ["smoothed"] and np.abs(own.scores[0] - plain.scores[0]).max() > 1e-3


def test_two_objectives_are_refused(train):
    with pytest.raises(InputError, match="de and mine both replace the objective"):
        train("de+mine", objective=smoothed)


def test_a_strategys_hook_on_a_debiaser_is_called_out(train):
    with pytest.warns(UserWarning, match="never calls mine.select"):
        train("mine", select=lambda self, model, stage: [])


def test_factors_are_asked_for_at_each_step_and_multiply_with_other_weights(train):
    steps = []

    def weigh_rows(self, model, batch, out):
        steps.append((3 * batch.label * batch.loss(out.logits)).mean().item())
        return 3.0 * batch.label

    np.testing.assert_allclose(
        train("mine+reweight", weigh_rows=weigh_rows).losses[0].classification, steps, 1e-5
    )
    assert len(set(steps)) == 3


@pytest.mark.parametrize(
    "hooks, message",
    [
        ({"weigh_rows": lambda s, m, batch, out: batch.weight[:, None]}, "one number for each row"),
        ({"objective": lambda s, m, batch, out: {"rows": batch.loss(out.logits)}}, "'rows' of mine must be"),
        ({"objective": lambda s, m, batch, out: batch.loss(out.logits).mean()}, "as a dictionary"),
    ],
)
def test_a_result_of_the_wrong_shape_is_named(hooks, message, train):
    with pytest.raises(RunError, match=message):
        train("mine", **hooks)


def test_rows_are_scored_as_held_out_rows_are_and_a_rehearsal_leaves_no_trace(train):
    def prepare(self, model, stage, rows):
        np.testing.assert_array_equal(rows.scores(model), model.score(rows.tokens))
        assert not torch.allclose(rows.scores(stage.rehearse(model, rows)), rows.scores(model), atol=1e-3)
        stage.notes["rehearsed"] = True
        return rows

    rehearsed = train("vanilla+mine", prepare=prepare)
    assert rehearsed.notes[0]["rehearsed"]
    np.testing.assert_array_equal(rehearsed.scores, train("vanilla+mine").scores)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_groupdro_and_jtt_combine_with_every_strategy(strategy, tiny):
    own = {"episodes": 2} if strategy == "de" else {}
    plain, *others = (
        trial(f"{strategy}+{name}", "ag", data=tiny, **own) for name in ("none", "groupdro", "jtt")
    )
    for result in others:
        assert np.isfinite(result.scores).all() and np.abs(result.scores[-1] - plain.scores[-1]).max() > 1e-5


def test_groupdro_descends_its_cells_losses_weighted_towards_the_worst(tiny):
    rows = make_subsets(tiny.train, tiny.groups, ["age"], Encoder(EncoderSpec("demo")))["age"]
    dro, logits = GroupDRO(dro_rate=2), torch.randn(48, 2, generator=torch.Generator().manual_seed(0))
    dro.begin(None, None, rows)
    cells = torch.stack([rows.loss(logits)[2 * rows.group + rows.label == cell].mean() for cell in range(4)])
    for step in (1, 2):
        found = (dro.weigh_rows(None, rows, Output(None, logits)) * rows.loss(logits)).mean()
        torch.testing.assert_close(found, (2 * step * cells).softmax(0) @ cells)
        dro.after_step(None, rows)
