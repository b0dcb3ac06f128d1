"""The fast path gives the library's outputs and gradients; every other encoder takes the ordinary path."""

import copy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModel

from hatedebias import InputError, RunError, run
from hatedebias.data.catalog import open_data
from hatedebias.experiments.config import configure, new_learner, new_stage
from hatedebias.experiments.stages import trial
from hatedebias.models.classifier import PROBES
from hatedebias.models.encoder import Encoder, EncoderSpec
from hatedebias.models.pretrained import load_tokenizer
from hatedebias.training.loop import begin_stage, optimising, step_losses

SHORT = ["what a lovely plan", "heck", "", "you soggy turnip , look at this garden", "plan plan plan"]
LONG = ["lovely plan " * 70, "heck", "soggy turnip of a garden " * 21]
EXTRAS = {
    "bert": {},
    "roberta": {},
    "xlm-roberta": {},
    "deberta-v2": {"relative_attention": True, "position_buckets": 16, "position_biased_input": False},
    "electra": {"embedding_size": 8},
    "mpnet": {},
    "longformer": {"attention_window": 8},
}
ORDINARY = ["deberta-v2", "electra", "mpnet", "longformer"]


def network(kind, dropout=0.0):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    vocabulary = {"vocab_size": len(load_tokenizer("demo")), "pad_token_id": 0}
    torch.manual_seed(0)
    model = AutoModel.from_config(AutoConfig.for_model(kind, **sizes, **rates, **vocabulary, **EXTRAS[kind]))
    for parameter in model.parameters():  # biases start at zero, which would hide a mistake with them
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def encoder(net, **spec):
    return Encoder(EncoderSpec("test", max_length=200, **spec), copy.deepcopy(net), load_tokenizer("demo"))


def library(net, texts):
    return net(
        **load_tokenizer("demo")(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    )


def cut_down(rows=96):
    demo = open_data("demo")
    train = demo.train.groupby("attribute").head(rows).reset_index(drop=True)
    return replace(demo, train=train, held_out={"test": demo.held_out["test"][:64]})


@pytest.mark.parametrize("texts", [SHORT, LONG, ["a b", "c d"], ["a [PAD] plan", "heck"]])
@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("dropout", [0.0, 1e-9])  # the second takes the dropout branches and drops nothing
def test_fast_path_gives_the_librarys_outputs_and_gradients(kind, texts, dropout):
    theirs = network(kind, dropout).train()
    ours, direction = encoder(theirs).train(), torch.randn(len(texts), 16)
    assert ours.is_fast
    h, expected = ours(ours.tokenize(texts)), library(theirs, texts).last_hidden_state[:, 0]
    torch.testing.assert_close(h, expected, atol=2e-5, rtol=1e-4)
    ((h + expected) * direction).sum().backward()
    for (name, mine), other in zip(ours.network.named_parameters(), theirs.parameters()):
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in (mine, other)]
        torch.testing.assert_close(*grads, atol=2e-4, rtol=1e-3, msg=name)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_dropout_has_the_librarys_mean_and_spread(kind):
    theirs, texts = network(kind, 0.2).train(), ["what a lovely plan", "heck"] * 1500
    ours = encoder(theirs).train()
    with torch.no_grad():
        h, expected = ours(ours.tokenize(texts))[::2], library(theirs, texts).last_hidden_state[::2, 0]
    torch.testing.assert_close(h.mean(0), expected.mean(0), atol=0.1, rtol=0)
    torch.testing.assert_close(h.std(0), expected.std(0), atol=0.1, rtol=0)


@pytest.mark.parametrize("train_layers", [None, 0, 1, 3])
@pytest.mark.parametrize("kind", ["bert", "roberta", *ORDINARY])
def test_freezing_and_shifting(kind, train_layers):
    net = network(kind).eval()
    ours = encoder(net, train_layers=train_layers).train()
    assert ours.is_fast == (kind not in ORDINARY)
    tokens = ours.tokenize(SHORT)
    shift = ours.zero_shift(tokens).requires_grad_()
    h = ours(tokens, shift)
    torch.testing.assert_close(h, library(net, SHORT).last_hidden_state[:, 0], atol=2e-5, rtol=1e-4)
    h[:, 0].sum().backward()
    assert shift.grad.abs().sum() > 0
    learning = {name for name, p in ours.network.named_parameters() if p.grad is not None}
    assert any("word_embeddings" in name for name in learning) == (train_layers is None)
    layers = {int(name.split(".")[2]) for name in learning if ".layer." in name}
    assert layers == set(range(0 if train_layers is None else 3 - train_layers, 3))


@pytest.mark.parametrize("kind", ["bert", *ORDINARY])
def test_layer_reads_that_hidden_state(kind):
    net = network(kind).eval()
    ours = encoder(net, layer=2).eval()
    net.config.output_hidden_states = True
    torch.testing.assert_close(
        ours(ours.tokenize(SHORT)), library(net, SHORT).hidden_states[2][:, 0], atol=2e-5, rtol=1e-4
    )


@pytest.mark.parametrize("kind", ORDINARY)
def test_other_encoders_run_from_a_folder(kind, small, tmp_path):
    network(kind, 0.1).save_pretrained(tmp_path / "model")
    load_tokenizer("demo").save_pretrained(tmp_path / "model")
    result = run("ag", **small | {"data": cut_down(), "model": tmp_path / "model"}, quiet=True)
    assert result.losses().loc[2, "generic"].min() > 0 and result.scores[-1].std() > 0


def test_whole_stages_agree_with_the_ordinary_path(tmp_path):
    """Stored teachers, active embedding rows and fused AdamW included. Dropout is off: its draws differ."""
    network("bert").save_pretrained(tmp_path / "model")
    load_tokenizer("demo").save_pretrained(tmp_path / "model")
    settings = {
        "data": cut_down(),
        "model": tmp_path / "model",
        "dropout": 0,
        "weight_decay": 1,
        "distance": "mse",
    }
    quick, plain = (trial("clf+cl", "ag", fast=fast, clip=0.5, **settings) for fast in (True, False))
    np.testing.assert_allclose(quick.scores[-1], plain.scores[-1], atol=1e-4)
    torch.testing.assert_close(
        *(t.model.encoder.network.embeddings.state_dict() for t in (quick, plain)), atol=1e-4, rtol=0
    )


def test_frozen_layers_run_once_and_have_no_dropout(small, monkeypatch, tmp_path):
    settings = small | {"data": cut_down(97), "train_layers": 1, "quiet": True}
    first = run("ag", **settings)
    assert len(list((tmp_path / "cache/activations").glob("*.f32"))) == 3
    monkeypatch.setattr(
        "hatedebias.models.encoder._remembered", type(sys.modules[Encoder.__module__]._remembered)()
    )
    run_frozen_layers = Encoder._run_frozen_layers

    def only_for_probes(encoder, tokens):
        assert len(tokens) == len(PROBES)  # the fixed texts whose scores a stage stores
        return run_frozen_layers(encoder, tokens)

    monkeypatch.setattr(Encoder, "_run_frozen_layers", only_for_probes)
    monkeypatch.setenv("HATEDEBIAS_RUNS", str(tmp_path / "other"))
    np.testing.assert_array_equal(run("ag", **settings).scores, first.scores)
    frozen = encoder(network("bert", 0.5), train_layers=1).train()
    assert [layer.training for layer in frozen.network.encoder.layer] == [False, False, True]


def test_a_full_cache_names_the_setting(small, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 10}))
    with pytest.raises(RunError, match="HATEDEBIAS_CACHE .* max_length"):
        run("a", **small | {"data": cut_down(33)}, train_layers=1)


@pytest.mark.parametrize("setting", [{"train_layers": 3}, {"layer": 3}, {"max_length": 513}])
def test_sizes_that_the_encoder_lacks(small, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} must be"):
        run("a", **small, **setting)


def test_bfloat16_stays_close_to_float32():
    full, mixed = (trial("clf+cl", "ag", data=cut_down(32), precision=p) for p in ("float32", "bfloat16"))
    assert 0 < np.abs(full.scores[-1] - mixed.scores[-1]).max() < 0.05


class Waits(TorchDispatchMode):
    """Records the operations after which a host would have to wait for a GPU."""

    seen = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen += 1
        name, on_device = function.__name__.split(".")[0], any(getattr(a, "is_meta", False) for a in args)
        assert not (on_device and name in ("_local_scalar_dense", "nonzero", "masked_select", "_unique2")), (
            name
        )
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", ["finetune", "clf+cl"])
def test_a_step_never_reads_from_the_device(method):
    """The meta device has shapes and no values: a step on it fails if it reads one, or mixes in a CPU tensor."""
    experiment = configure(
        method, cut_down(), "quick", "cpu", model="demo", **({"replay": "random"} if "clf" in method else {})
    )
    learner = new_learner(experiment, torch.device("meta"))
    model, strategy, others = learner.model, learner.strategy, learner.others
    stage = new_stage(experiment, (("age",), ("gender",)), model)
    rows = begin_stage(model, strategy, others, stage)
    with optimising(model, [strategy, *others], stage.schedule) as optimiser, Waits() as watcher:
        terms = step_losses(model, strategy, others, rows[np.arange(32)], stage, 0)
        sum(terms.values()).backward()
        optimiser.step(0)
    assert watcher.seen > 100 and all(term.is_meta for term in terms.values())


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("train_layers", [None, 1])
def test_a_gpu_learns_what_the_cpu_does(train_layers):
    here, there = (
        trial("clf+cl", "ag", device=device, train_layers=train_layers) for device in ("cpu", "auto")
    )
    assert there.model.encoder.device.type != "cpu"
    assert there.metrics["auc"] == pytest.approx(here.metrics["auc"], abs=0.1)


def test_the_training_core_imports_with_the_scientific_stack_alone():
    absent = [
        "datasets",
        "dask",
        "distributed",
        "pooch",
        "platformdirs",
        "seaborn",
        "papermill",
        "nbdev",
        "ahocorasick",
    ]
    modules = "hatedebias.training.loop, hatedebias.strategies.clf, hatedebias.debiasers.supervised"
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules.update(dict.fromkeys({absent})); import {modules}"],
        check=True,
    )
