"""A method can change h for good, read the encoder's layers, and edit the gradient. LEACE, EAR and A-GEM do."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_models import TEXTS, make
from torch import nn
from transformers import AutoModel, pipeline

import hatedebias
from benchmarks.gpu_check import without_dropout
from hatedebias import InputError, Method, RunError, Strategy, check_method
from hatedebias.data.catalog import open_data
from hatedebias.debiasers.ear import attention_entropy
from hatedebias.debiasers.leace import Leace
from hatedebias.evaluation.resampling import collapsed
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.config import load_methods
from hatedebias.experiments.stages import trial
from hatedebias.models.classifier import Classifier, PlainHead
from hatedebias.models.encoder import Encoder, EncoderSpec
from hatedebias.models.scorer import load_scorer
from hatedebias.training import loop
from hatedebias.training.method import cross_entropy


@pytest.fixture(scope="module")
def tiny():
    return cut_down(open_data("demo"), 64)


@pytest.fixture
def define(monkeypatch):
    """Register a debiaser with these members, for one test."""

    def call(name="mine", **members):
        monkeypatch.setitem(load_methods(), name, type(name, (Method,), members))

    return call


@pytest.fixture
def stored(tiny, small):
    return lambda method, order="a", **settings: hatedebias.run(
        order, method, **small | {"data": tiny, "quiet": True} | settings
    )


def exported_scores(result, data, **options):
    folder = hatedebias.export(result, f"model{len(options)}", quiet=True, **options)
    return hatedebias.load(folder).score(data.held_out["test"].text)


def group_distance(model, train, attribute):
    """The size of the covariance of h with what the label does not explain of the group."""
    rows = train[train.attribute == attribute].dropna(subset="group")
    first = rows.group == rows.group.iloc[0]
    unexplained = first - first.groupby(rows.label).transform("mean")
    h = model.infer(model.encoder.tokenize(rows.text)).h.double().numpy()
    return np.linalg.norm(unexplained.to_numpy() @ h) / len(rows)


@pytest.mark.parametrize(
    "method, settings",
    [("mtl", {}), ("er", {"gamma": 1}), ("finetune", {"train_layers": 0}), ("clf+cl", {"gamma": 1})],
)
def test_leace_erases_both_attributes(method, settings, tiny):
    erased, plain = (trial(name, "ag", data=tiny, **settings).model for name in (f"{method}+leace", method))
    for attribute in ("age", "gender"):
        left, control = (group_distance(model, tiny.train, attribute) for model in (erased, plain))
        assert left < 1e-3 * control


@pytest.mark.parametrize("method", ["er", "clf+cl"])
def test_leace_does_not_collapse_in_combination(method):
    erased, plain = (trial(name, split="validation").metrics for name in (f"{method}+leace", method))
    assert plain["f1_macro"] > 0.8
    assert not collapsed(erased["f1_macro"], erased["fpr"], erased["fnr"], best=plain["f1_macro"])


def test_a_teacher_does_not_take_the_eraser_for_drift(tiny):
    drift = trial("clf-denoised+cl+leace", data=tiny).losses[1][["generic", "specific"]]
    assert drift.iloc[0].max() < 1e-6 < drift.iloc[1].min()


def test_leace_keeps_an_attribute_erased_through_a_stage_with_no_groups(tiny):
    data = replace(tiny, train=tiny.train.assign(group=tiny.train.group.where(tiny.train.attribute == "age")))
    erased, plain = (trial(name, data=data, train_layers=0).model for name in ("leace", "finetune"))
    assert group_distance(erased, tiny.train, "age") < 1e-3 * group_distance(plain, tiny.train, "age")


def test_leace_fits_on_what_reaches_it_whatever_else_is_in_the_neck(tiny, define):
    define("first", build=lambda self, model, schema: model.add_neck(nn.Tanh()))
    define("second", build=lambda self, model, schema: model.add_neck(nn.Linear(32, 32)))
    erased, plain = (trial(f"first+second{name}", "a", data=tiny).model for name in ("+leace", ""))
    assert group_distance(erased, tiny.train, "age") < 1e-3 * group_distance(plain, tiny.train, "age")


def test_leace_does_nothing_where_no_group_is_known(tiny):
    unknown = replace(tiny, train=tiny.train.assign(group=None))
    np.testing.assert_allclose(
        *(trial(name, data=unknown).scores for name in ("leace", "finetune")), atol=1e-6
    )


@pytest.mark.parametrize("method, stock", [("agem+ear+leace", True), ("clf+cl+leace", False)])
def test_a_resumed_run_and_both_exports_give_the_runs_scores(method, stock, tiny, stored):
    stored(method, "a")
    result = stored(method, "ag")  # from the first stage's stored weights
    np.testing.assert_array_equal(result.scores, trial(method, "ag", data=tiny).scores)
    np.testing.assert_allclose(exported_scores(result, tiny), result.scores[-1], atol=1e-4)
    if stock:
        texts = list(tiny.held_out["test"].text)
        said = pipeline("text-classification", "model0", top_k=None, truncation=True)(texts)
        scores = [next(one["score"] for one in post if one["label"] == "abusive") for post in said]
        np.testing.assert_allclose(scores, result.scores[-1], atol=1e-4)
        np.testing.assert_allclose(exported_scores(result, tiny, format="onnx"), result.scores[-1], atol=1e-4)


def neck(make_layer):
    return {"build": lambda self, model, schema: model.add_neck(make_layer())}


@pytest.mark.parametrize(
    "layer",
    [nn.Tanh, lambda: nn.Sequential(nn.Linear(32, 8, bias=False), nn.GELU(), nn.Dropout(), nn.Linear(8, 32))],
)
def test_a_nonlinear_neck_exports_without_its_method(layer, tiny, stored, define):
    define(**neck(layer))
    result = stored("mine+leace", train_layers=1)
    load_methods()["mine"] = None
    np.testing.assert_allclose(exported_scores(result, tiny), result.scores[-1], atol=1e-4)


def hook_head(self, model, schema):
    model.head.register_forward_pre_hook(lambda module, inputs: 5 * inputs[0].flip(-1))


@pytest.mark.parametrize(
    "members, message",
    [
        (neck(lambda: nn.LayerNorm(32)), "through a LayerNorm, which cannot be exported"),
        (neck(lambda: nn.GELU("tanh")), "approximate='tanh'"),
        ({"build": hook_head}, "would not give the run's scores"),
        ({"build": lambda self, model, schema: model.head.append(nn.LogSigmoid())}, "would not give"),
    ],
)
def test_a_change_that_an_export_cannot_hold_is_refused(members, message, stored, define, tmp_path):
    define(**members)
    with pytest.raises(InputError, match=message):
        hatedebias.export(stored("mine"), "model", quiet=True)
    assert not (tmp_path / "model").exists()


def test_a_deployed_classifier_refuses_a_neck():
    with pytest.raises(InputError, match="keeps its architecture"):
        Leace().build(load_scorer(make("model")), {"age": ("old", "young")})


@pytest.mark.parametrize("architecture, lora", [("gpt2", 2), ("llama", None)])
def test_all_three_train_and_export_on_a_decoder(architecture, lora, tiny, stored):
    decoder = str(make("decoder", architecture, auto=AutoModel))
    result = stored("agem+ear+leace", "ag", model=decoder, lora=lora)
    np.testing.assert_allclose(exported_scores(result, tiny), result.scores[-1], atol=1e-4)


@pytest.mark.parametrize("train_layers", [None, 1])
@pytest.mark.parametrize(
    "architecture", ["bert", "distilbert", "deberta-v2", "modernbert", "convbert", "llama"]
)
def test_the_layers_are_those_of_each_text_alone(architecture, train_layers):
    folder = str(make("model", architecture, auto=AutoModel))
    alone = AutoModel.from_pretrained(folder, attn_implementation="eager").eval()
    encoder = Encoder(EncoderSpec(folder, train_layers=train_layers), AutoModel.from_pretrained(folder))
    model, tokens = Classifier(encoder, PlainHead(32, 0)).eval(), encoder.tokenize(TEXTS)
    out = model(tokens, layers=True)
    assert out.mask.sum(1).tolist() == tokens.lengths.tolist()
    torch.testing.assert_close(out.h, model(tokens).h, atol=1e-4, rtol=1e-3)
    for row, ids in enumerate(tokens.ids):
        expected, n = alone(ids[None], output_attentions=True, output_hidden_states=True), len(ids)
        found = [layer[row, :, :n, :n] for layer in out.attentions], [x[row, :n] for x in out.hidden_states]
        wanted = [layer[0] for layer in expected.attentions], [x[0] for x in expected.hidden_states]
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)
        assert not out.hidden_states[-1][row, n:].any()
    for layer in model.train()(tokens, layers=True).attentions:  # no dropout in them, and no padding
        torch.testing.assert_close(layer.sum(-1).mean(1), out.mask.float())


def test_an_encoder_without_attention_says_so(tiny):
    with pytest.raises(RunError, match="reads attentions, which this encoder does not give"):
        trial("ear", "a", data=tiny, model=str(make("model", "fnet", auto=AutoModel)))


@pytest.mark.parametrize("second_softmax", [True, False])
def test_attention_entropy_is_that_of_the_unpadded_texts(second_softmax):
    mask = torch.arange(5) < torch.tensor([[5], [2], [1]])
    scores = torch.randn(3, 2, 5, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    weights = scores.masked_fill(~mask[:, None, None], -torch.inf).softmax(-1) * mask[:, None, :, None]
    found = attention_entropy(weights, mask, second_softmax)
    for row, n in enumerate(mask.sum(1)):
        mean = weights[row, :, :n, :n].mean(0)
        by_hand = torch.special.entr(mean.softmax(-1) if second_softmax else mean).sum(-1).mean()
        torch.testing.assert_close(found[row], by_hand)
    assert torch.autograd.grad(found.sum(), scores)[0].isfinite().all()


@pytest.mark.parametrize("settings", [{}, {"train_layers": 1}, {"precision": "bfloat16"}], ids=str)
def test_ear_makes_one_pass_a_step(settings, tiny, monkeypatch):
    passes, forward = [], Encoder.forward
    monkeypatch.setattr(
        Encoder, "forward", lambda self, *args: passes.append(self.training) or forward(self, *args)
    )
    result = trial("ear", "a", data=tiny, **settings)
    assert sum(passes) == len(result.losses[0]) and (result.losses[0]["attention entropy"] < 0).all()
    assert result.model.encoder.is_fast and "changed_layer" not in result.notes[0]


def test_ear_at_zero_changes_no_bit_and_needs_a_layer_to_train(tiny):
    np.testing.assert_array_equal(
        trial("er+fgm+ear", data=tiny, ear_weight=0).scores, trial("er+fgm", data=tiny).scores
    )
    with pytest.raises(InputError, match="train_layers of at least 1"):
        trial("ear", data=tiny, train_layers=0)


def test_a_teacher_that_shares_the_students_dropout_still_does_beside_ear(tiny):
    assert trial("clf-denoised+ear", data=tiny).losses[1]["generic"][0] < 1e-6


def table_loss(self, model, batch, out):
    return {"table": model.encoder.network.get_input_embeddings().weight.square().mean()}


@pytest.mark.parametrize("losses", [table_loss, lambda s, m, b, out: {"top": out.hidden_states[-1].mean()}])
def test_a_method_that_needs_the_stock_pass_is_told_to_say_so(losses, tiny, define):
    define(losses=losses)
    with pytest.raises(RunError, match="Set `stock_forward = True`"):
        trial("mine", "a", data=tiny)
    define(losses=losses, stock_forward=True)
    assert trial("mine", "a", data=tiny).losses[0].shape == (2, 2)


@pytest.mark.parametrize("settings", [{}, {"clip": 0.01}, {"clip": 0.01, "precision": "bfloat16"}], ids=str)
def test_the_gradient_that_adam_gets_never_opposes_the_memorys(settings, tiny, define, tmp_path, monkeypatch):
    data, seen = cut_down(tiny, 16), []
    data = replace(data, train=data.train.assign(label=(data.train.attribute == "age").astype(int)))

    def begin(self, model, stage, rows):
        self.first = stage.subsets["age"]

    def adjust_gradient(self, model, batch, gradient):
        reference = gradient.of(cross_entropy(model(self.first.tokens).logits, self.first))
        seen.append([gradient.weights, reference])

    def step(self, done, original=loop.Optimiser.step):
        (weights, reference), found = seen.pop(), []

        def look(*_):
            found.append(torch.cat([weight.grad.flatten() for weight in weights]))

        with self.adam.register_step_pre_hook(look):
            original(self, done)
        assert found[0].dtype == torch.float32 and found[0].norm() <= 1.001 * settings.get("clip", np.inf)
        assert any(weight.shape[0] > 100 for weight in weights)  # the word embeddings are among them
        cosines.append(torch.cosine_similarity(found[0], reference, dim=0).item())

    define(begin=begin, adjust_gradient=adjust_gradient)
    monkeypatch.setattr(loop.Optimiser, "step", step)
    exact = {
        "data": data,
        "model": without_dropout(tmp_path / "encoder"),
        "dropout": 0,
        "epochs": 3,
        **settings,
    }
    cosines = []
    trial("agem+cl+mine", gamma=1, **exact)
    assert min(cosines) > (-0.03 if "precision" in settings else -1e-3)  # the two references round apart
    trial("finetune+cl+mine", **exact)
    assert min(cosines) < -0.5


def test_agem_with_no_memory_is_fine_tuning(tiny):
    np.testing.assert_allclose(
        trial("agem", data=tiny, gamma=0).scores, trial("finetune", data=tiny).scores, atol=1e-5
    )


def zero_each(self, model, batch, gradient):
    for weight in gradient.weights:
        weight.grad.zero_()


@pytest.mark.parametrize("adjust", [lambda s, m, b, gradient: 0 * gradient.total, zero_each])
def test_an_adjusted_gradient_is_the_one_descended(adjust, tiny, define):
    define(adjust_gradient=adjust)
    first, second = trial("mine", data=tiny, weight_decay=0).scores
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "members, message",
    [
        ({"adjust_gradient": lambda s, m, b, gradient: gradient.total[1:]}, "as long as gradient.total"),
        (neck(lambda: nn.Linear(32, 8)), "keeps the width of h, which is 32"),
        (neck(lambda: torch.tanh), "takes an nn.Module"),
    ],
)
def test_a_result_of_the_wrong_kind_is_named(members, message, tiny, define):
    define(**members)
    with pytest.raises(RunError, match=message):
        trial("mine", "a", data=tiny)


IDLE = {
    "mix that only rounds": {"mix": lambda self, model, batch, h: 3 * h / 3},
    "misspelt hook": {"loss": lambda self, model, batch, out: {"size": out.h.square().mean()}},
    "stock pass alone": {"stock_forward": True},
    "same gradient": {"adjust_gradient": lambda self, model, batch, gradient: gradient.total},
    "identity neck": neck(nn.Identity),
}


@pytest.mark.parametrize("fault", IDLE)
def test_the_check_says_that_a_part_changes_nothing(fault, define, tiny):
    define(**IDLE[fault])
    with pytest.raises(RunError, match=r"check.\n- mine changes nothing[^\n]*$"):
        check_method("er+cl+mine", data=tiny, batch_size=16, batches=1)


def test_the_check_says_so_of_a_strategy_but_not_of_one_that_acts_later(tiny):
    with pytest.raises(RunError, match="plain changes nothing"):
        check_method(type("Plain", (Strategy,), {}), "a", data=tiny, batches=1)
    with pytest.raises(RunError, match="agem changes nothing"):
        check_method("agem", data=tiny, batches=1, gamma=0)
    assert len(check_method("er+cap", "a", data=tiny, batches=1))  # these rows give cap nothing to do


def test_a_neck_that_learns_is_no_moving_teacher(tiny):
    def build(self, model, schema):
        self.layer = nn.Linear(32, 32)
        model.add_neck(self.layer)

    assert len(check_method(type("Learns", (Method,), {"build": build}), "a", data=tiny, batches=2))


@pytest.mark.parametrize("method", ["agem+ear+leace", "er+fgm+ear", "clf+cl+leace"])
def test_combinations_pass_the_check(method):
    assert len(check_method(method, batch_size=16, batches=2))
