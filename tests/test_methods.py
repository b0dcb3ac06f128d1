"""Every strategy and debiaser keeps the same promises, and `check_method` notices a method that does not."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from hatedebias import InputError, Method, RunError, Strategy
from hatedebias.data.catalog import open_data
from hatedebias.debiasers.adversarial import shifted_loss, worst_shift
from hatedebias.debiasers.supervised import ATC
from hatedebias.experiments.check import check_method, cut_down
from hatedebias.experiments.config import configure, load_methods, new_learner, new_stage
from hatedebias.experiments.stages import trial
from hatedebias.models.classifier import Output
from hatedebias.strategies.distillation import TKD, View
from hatedebias.training.loop import begin_stage

MODEL = "encoder, head"
# For each term: the stages of a two-stage order in which it applies, and the parts that it trains.
TASK = {"task": ("2", "encoder, head, method")}
HELD = {"generic": ("2", MODEL), "specific": ("2", MODEL)}
STRATEGIES = {
    "finetune": {},
    "mtl": {},
    "er": {},
    "idbr": {**HELD, **TASK, "swap": ("1, 2", "encoder, head, method")},
    "repina": {"invariance": ("1, 2", "encoder, method")},
    "ird": {"relations": ("2", MODEL), **TASK},
    "tkd": {"features": ("2", MODEL), "outputs": ("2", MODEL), **TASK},
    "clf": {**HELD, **TASK},
}
DEBIASERS = {
    "none": {},
    "fgm": {"adversarial": ("1, 2", MODEL)},
    "pgd": {"adversarial": ("1, 2", MODEL)},
    "atc": {"discriminator": ("1, 2", "encoder, method")},
    "cl": {"contrastive": ("1, 2", "encoder")},
}
TERMS = STRATEGIES | DEBIASERS
PATHS = [{}, {"fast": False}, {"train_layers": 1}, {"train_layers": 1, "fast": False}, {"train_layers": 0}]


@pytest.fixture(scope="module")
def tiny():
    return cut_down(open_data("demo"), 40)


def second_stage(method, data, **settings):
    """An untrained learner that has begun a second stage, that stage, and its rows."""
    experiment = configure(method, data, "quick", "cpu", model="demo", **settings)
    learner = new_learner(experiment, torch.device("cpu"))
    stage = new_stage(experiment, experiment.paths(["age", "gender"])[-1], learner.model)
    return learner, stage, begin_stage(learner.model, learner.strategy, learner.others, stage)


BUILT_IN = [name for name, kind in load_methods().items() if kind.__module__.startswith("hatedebias.")]
BUILT_IN.remove("tfidf")  # it has no loss terms


NEEDS = {
    "cap": {"author_cap": 1},
    "constraint": {"constraint_share": 0.2, "fned_weight": 1},
    "fc": {"fc_support": 1, "running": "memory"},
    "de": {"episodes": 4, "running": "flagged"},
    "fpr-gap": {"batches": 10, "batch_size": 32, "order": "a", "lr": 1e-2},
}


@pytest.mark.parametrize("method", sorted(set(BUILT_IN) - set(TERMS)))
def test_every_other_method_passes_the_check(method):
    words = {"lexicon": "demo"} if "lexicon" in load_methods()[method].settings() else {}
    assert len(check_method(method, **{"order": "a", "batch_size": 16, **words, **NEEDS.get(method, {})}))


@pytest.mark.parametrize("method", [name for name in TERMS if name != "none"])
def test_each_term_applies_where_it_should_and_trains_what_it_should(method):
    table = check_method(method, batch_size=16, batches=2).drop("classification")
    assert {term: (row.stages, row.reaches) for term, row in table.iterrows()} == TERMS[method]
    assert all(("alpha" if method in DEBIASERS else "sigma") in names for names in table.weights)


@pytest.mark.parametrize("debiaser", DEBIASERS)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_pair_trains(strategy, debiaser, tiny):
    result = trial(f"{strategy}+{debiaser}", "ag", data=tiny)
    last = result.losses[-1]
    assert set(last) == {"classification", *STRATEGIES[strategy], *DEBIASERS[debiaser]}
    assert (last.abs().max() > 0).all() and np.ptp(result.scores[-1]) > 0


@pytest.mark.parametrize(
    "debiaser, row",
    [("fgm", (0.1, 1, 0.05)), ("pgd", (0.1, 1, 0.1)), ("atc", (0.05, 0.1, 0.05)), ("cl", (0.1, 0.1, 0.1))],
)
def test_defaults_are_table_4(debiaser, row, small):
    settings = configure(f"clf+{debiaser}", **small | {"preset": "paper"}).describe().settings
    assert (settings["gamma"], settings["alpha"], settings["sigma"]) == row


@pytest.mark.parametrize("path", PATHS, ids=str)
@pytest.mark.parametrize("steps, size", [(1, 0.05), (5, 0.02)], ids=["fgm", "pgd"])
def test_a_shift_fills_its_ball_and_raises_the_loss(steps, size, path, tiny):
    learner, _, rows = second_stage("finetune", tiny, **path)
    model, before = learner.model, learner.state()
    shift = worst_shift(model, rows, steps, size, 0.05)
    assert shift.norm().item() == pytest.approx(0.05, rel=1e-4)
    assert (
        shifted_loss(model, rows, -shift)
        < shifted_loss(model, rows, 0 * shift)
        < shifted_loss(model, rows, shift)
    )
    assert all(weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(learner.state(), before, rtol=0, atol=0)


@pytest.mark.parametrize("path", PATHS[1:], ids=str)
@pytest.mark.parametrize("method", ["fgm", "pgd"])
def test_adversarial_training_on_the_other_paths(method, path):
    parts = "head" if path.get("train_layers") == 0 else MODEL
    check_method(method, "a", batch_size=8, batches=1, reaches={"adversarial": parts}, **path)


@pytest.mark.parametrize("train_layers", [None, 1])
def test_the_fast_and_ordinary_paths_find_the_same_shift(train_layers, tiny):
    starts = [second_stage("finetune", tiny, fast=fast, train_layers=train_layers) for fast in (True, False)]
    fast, ordinary = (worst_shift(learner.model, rows, 3, 0.3, 0.5) for learner, _, rows in starts)
    torch.testing.assert_close(fast, ordinary, atol=1e-4, rtol=1e-3)


def test_fgm_is_the_textbook_edit_of_the_embedding_table(tiny):
    learner, _, rows = second_stage("fgm", tiny, fast=False, radius=0.3)
    model = learner.model
    ours = learner.others[0].losses(model, rows, None)["adversarial"]
    table = model.encoder.network.get_input_embeddings().weight
    nn.functional.cross_entropy(model(rows.tokens).logits, rows.label).backward()
    table.data += 0.3 * table.grad / table.grad.norm()
    torch.testing.assert_close(ours, nn.functional.cross_entropy(model(rows.tokens).logits, rows.label))


def test_a_shift_leaves_batch_statistics_alone(tiny):
    learner, _, rows = second_stage("finetune", tiny)
    learner.model.head = head = nn.Sequential(nn.BatchNorm1d(32), nn.Linear(32, 2))
    worst_shift(learner.model.train(), rows, 2, 0.1, 1)
    assert head[0].num_batches_tracked == 0 and not head[0].running_mean.any()


@pytest.mark.parametrize("method", ["idbr+atc", "repina+cl", "ird+fgm", "tkd+pgd"])
def test_frozen_layers(method, tiny):
    last = trial(method, "ag", data=tiny, train_layers=1).losses[-1]
    assert (last.abs().max() > 0).all()


def test_atc_discriminator_descends_while_the_encoder_ascends(tiny):
    learner, _, rows = second_stage("er+atc", tiny, gamma=0.5)
    (atc,), h = learner.others, learner.model.infer(rows.tokens).h.requires_grad_()

    def loss(h):
        return atc.losses(learner.model, rows, Output(h, None))["discriminator"]

    start = loss(h)
    start.backward()
    assert loss(h - 10 * h.grad) > start
    assert [layers[0].weight.grad is not None for layers in atc.discriminators] == [True, True, False, False]
    torch.optim.SGD(atc.parameters(), lr=0.001).step()
    assert loss(h) < start


def test_atc_reads_each_row_with_its_own_discriminator_and_skips_unknown_groups(tiny):
    learner, stage, rows = second_stage("er", tiny, gamma=0.5)
    atc, h = ATC(alpha=1), torch.randn(3, 32)
    stage = replace(stage, schema={"age": ("a", "b", "c"), "gender": ("d", "e"), "no.groups": ()})
    atc.build(learner.model, stage.schema)
    atc.begin(learner.model, stage, rows)
    batch = replace(rows[np.arange(3)], task=torch.tensor([0, 1, 1]), group=torch.tensor([2, 0, -1]))
    by_hand = (
        -(atc.discriminators[0](h[0]).log_softmax(0)[2] + atc.discriminators[1](h[1]).log_softmax(0)[0]) / 2
    )
    torch.testing.assert_close(atc.losses(None, batch, Output(h, None))["discriminator"], by_hand)
    assert atc.losses(None, replace(batch, group=torch.full((3,), -1)), Output(h, None))["discriminator"] == 0


def test_teacher_1_student_3_gives_gradient_4():
    teacher, student = torch.ones(1, 1), torch.tensor([[3.0]], requires_grad=True)
    now, before = (View(value, value, value) for value in (student, teacher))
    TKD().departures(now, before, None)["features"].backward()
    assert student.grad.item() == 4


@pytest.mark.parametrize("method", ["idbr", "ird", "tkd", "clf"])
def test_the_teacher_is_the_previous_stage_and_stays_so(method, tiny):
    result = trial(method, "ag", data=tiny)
    rows = tiny.train[tiny.train.attribute == "gender"]
    old, new = (m.head.split(m.infer(m.encoder.tokenize(rows.text)).h)[0] for m in result.models)
    stored = result.learners[1].strategy.teacher.g[: len(rows)]
    torch.testing.assert_close(stored, old)
    assert not torch.allclose(stored, new, atol=1e-3)


@pytest.mark.parametrize("gamma, drawn", [(0.01, 0), (0.03, 1), (1, 40)])
@pytest.mark.parametrize("method", ["er", "idbr", "ird", "tkd", "clf"])
def test_replay_at_the_ends_of_its_quota(method, gamma, drawn, tiny):
    memory = trial(method, "ag", data=tiny, gamma=gamma).notes[1]["replay"]["age"]
    assert len(memory) == len(set(memory)) == drawn
    assert (tiny.train.attribute[memory] == "age").all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["idbr+atc", "ird+cl", "tkd+pgd", "repina+fgm"])
def test_one_row_batches_of_identical_empty_texts_and_unknown_groups(method, tiny):
    bare = cut_down(tiny, 4)
    bare = replace(bare, train=bare.train.assign(text="", group=None))
    replay = {} if "repina" in method else {"gamma": 0.5}
    result = trial(method, "ag", data=bare, batch_size=1, **replay)
    assert result.notes[1]["steps"] == (6 if replay else 4) and np.isfinite(result.losses[1]).all().all()


def test_mtl_is_one_stage_for_all_permutations(small):
    experiment = configure("mtl+cl", **small)
    paths = experiment.paths(["ethnicity", "age", "gender"])
    assert paths == experiment.paths(["gender", "ethnicity", "age"]) == [(("age", "gender", "ethnicity"),)]


class Hold(Method):
    pull: float = 0.1

    def begin(self, model, stage, rows):
        self.old = model.infer(rows.tokens).h

    def losses(self, model, batch, out):
        return {"hold": self.pull * (out.h - self.old[batch.index]).square().mean()}


def term(function):
    return {"losses": lambda self, model, batch, out: {"hold": function(self, model, batch, out)}}


def stores(function):
    def begin(self, model, stage, rows):
        Hold.begin(self, model, stage, rows)
        self.kept = function(model, rows)

    return {"begin": begin}


def live_kl(self, model, batch, out):
    teacher = model.infer(batch.tokens).logits.softmax(-1)
    return self.pull * nn.functional.cross_entropy(out.logits, teacher)


def meddles(self, model, batch, out):
    model.head[1].bias.data[0] += 0.1
    return self.pull * out.h.square().mean()


FAULTS = {
    "zero": (term(lambda s, m, b, out: s.pull * (out.h - out.h.detach()).sum()), "always zero"),
    "detached": (term(lambda s, m, b, out: s.pull * out.h.detach().square().mean()), "no gradient"),
    "rounded": (term(lambda s, m, b, out: s.pull * out.h.round().square().mean()), "no gradient"),
    "live distance": (
        term(lambda s, m, b, out: s.pull * (out.h - m.infer(b.tokens).h).norm()),
        "with itself",
    ),
    "live cross-entropy": (term(live_kl), "with itself"),
    "unweighted": (
        term(lambda s, m, b, out: s.pull * out.h.mean() + out.h.square().mean()),
        "No setting switches",
    ),
    "side effect": (term(meddles), "must not change the model"),
    "unseeded": (
        term(lambda s, m, b, out: s.pull * out.h[:, 0].mean() * np.random.rand()),
        "one seed differ",
    ),
    "shared weights": (stores(lambda m, rows: {"w": m.head[1].weight.detach()}), "broken.kept moves"),
    "live model in a list": (stores(lambda m, rows: [m]), "broken.kept moves"),
    "overwritten": (term(lambda s, m, b, out: s.pull * (out.h - s.old.add_(1)[b.index]).mean()), "old moves"),
    "attached": (stores(lambda m, rows: m(rows.tokens)), "broken.kept still carries a gradient"),
    "copied model": (stores(lambda m, rows: copy.deepcopy(m)), "'kept' holds weights that `build` did not"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_catches(fault):
    hooks, message = FAULTS[fault]
    with pytest.raises(RunError, match=message):
        check_method(type("Broken", (Hold,), hooks), "a", batch_size=8, batches=2)


def test_the_check_passes_running_state_and_leaves_no_trace(tmp_path):
    class Averaging(Strategy):
        pull: float = 0.1
        scale: float = 2.0

        def build(self, model, schema):
            self.register_buffer("centre", torch.zeros(model.encoder.width))

        def losses(self, model, batch, out):
            self.latest = out.h.detach().mean(0)
            return {"centre": self.pull / self.scale * (out.h - self.centre).square().mean()}

        def after_step(self, model, batch):
            self.centre.lerp_(self.latest, 0.1)

    known = dict(load_methods())
    assert check_method(Averaging, batch_size=8).loc["centre", "weights"] == "pull"
    assert load_methods() == known and not list(tmp_path.iterdir())


def test_the_check_holds_a_term_to_the_parts_named():
    with pytest.raises(RunError, match="sends gradient to encoder, not to encoder and head"):
        check_method(Hold, "a", batch_size=8, reaches={"hold": ["encoder", "head"]})


@pytest.mark.parametrize(
    "method, settings, message",
    [
        (Hold(), {}, "a name or a subclass of Method"),
        (Hold, {"pul": 1}, "Did you mean 'pull'"),
        (Hold, {"reaches": {"holt": "encoder"}}, "Did you mean 'hold'"),
        (Hold, {"reaches": {"hold": "heads"}}, "Did you mean 'head'"),
    ],
)
def test_the_check_refuses_bad_input(method, settings, message):
    with pytest.raises(InputError, match=message):
        check_method(method, "a", batch_size=8, **settings)
