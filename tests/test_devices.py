"""What can be checked of the GPU path without a GPU. `make gpu-check` does the rest, on a real one."""

from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from card import CARD, Card, KeepValues, OnCard
from torch.utils._python_dispatch import _disable_current_modes
from transformers import PreTrainedModel

import hatedebias
from benchmarks.gpu_check import METHODS, tiny_decoder, without_dropout
from hatedebias import RunError
from hatedebias.data.catalog import open_data
from hatedebias.data.demo import demo_posts
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.config import load_methods, parse_method
from hatedebias.experiments.stages import trial
from hatedebias.models import tokens
from hatedebias.models.devices import choose_device, choose_precision, repeatably
from hatedebias.models.encoder import Encoder, EncoderSpec
from hatedebias.training import loop
from hatedebias.training.rows import Rows, make_subsets

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*copying from a non-meta parameter"
)  # the stand-in does copy
CUDA, CPU = torch.device("cuda"), torch.device("cpu")


@pytest.fixture(scope="module")
def tiny():
    return cut_down(open_data("demo"), 48)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return without_dropout(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def card(monkeypatch):
    """Every device but `cpu` is the stand-in. Transformers has its own use for `meta`, so it is kept off."""

    def choose(name="auto"):
        return torch.device("cpu" if name == "cpu" else "meta")

    def load(cls, *args, original=PreTrainedModel.from_pretrained.__func__, **kwargs):
        with _disable_current_modes():
            return original(cls, *args, **kwargs)

    def save(self, *args, original=PreTrainedModel.save_pretrained, **kwargs):
        return original(deepcopy(self).cpu(), *args, **kwargs)

    monkeypatch.setattr(choose_device, "__code__", choose.__code__)  # many modules hold it by name
    monkeypatch.setattr(PreTrainedModel, "from_pretrained", classmethod(load))
    monkeypatch.setattr(PreTrainedModel, "save_pretrained", save)

    @contextmanager
    def using():
        with KeepValues(), Card() as mode:
            yield mode

    return using


def test_the_stand_in_refuses_what_a_card_would(card):
    with card() as mode:
        x = torch.arange(3.0).to(CARD)
        with pytest.raises(RuntimeError, match="mixes tensors"):
            x + torch.ones(3)
        with pytest.raises((RuntimeError, TypeError)):
            x.numpy()
        assert mode.waits == 0 and x[x > 0].sum().item() == 3 and mode.waits == 2


def test_the_gpu_check_covers_every_method():
    built_in = {name for name, kind in load_methods().items() if kind.__module__.startswith("hatedebias.")}
    assert {kind.name for method in METHODS for kind in parse_method(method)[1]} == built_in - {"tfidf"}


@pytest.mark.parametrize("method", METHODS)
def test_a_card_trains_what_the_cpu_does_and_the_host_waits_once(method, tiny, encoder, card, monkeypatch):
    settings = {"data": tiny, "model": encoder, "dropout": 0, "batch_size": 32, **METHODS[method]}
    expected, waits = trial(method, "ag", **settings), []

    @contextmanager
    def counting(*args, original=loop.optimising):
        with original(*args) as optimiser:
            before = mode.waits
            yield optimiser
            waits.append(mode.waits - before)

    monkeypatch.setattr(loop, "optimising", counting)
    with card() as mode:
        found = trial(method, "ag", **settings | {"device": "cuda"})
    assert isinstance(found.model.offset, OnCard)
    stock = not settings.get("fast", True) or any(one.stock_forward for one in found.learners[0].others)
    if not stock:  # Transformers' own forward pass looks at its mask
        assert set(waits) == {1}  # to read the losses
    # An untrained model's word gaps are so near 0, and its scores so near 0.5, that rounding decides them.
    slack = 10 if method in ("vanilla+idxcb", "de") else 1
    np.testing.assert_allclose(pd.concat(found.losses), pd.concat(expected.losses), atol=slack * 1e-4)
    np.testing.assert_allclose(found.scores, expected.scores, atol=slack * 2e-3)


def test_a_decoder_trains_on_a_card(tiny, card, tmp_path):
    settings = {"data": tiny, "model": tiny_decoder(tmp_path / "decoder"), "dropout": 0, "lora": 2}
    expected = trial("finetune+fgm", "a", **settings)
    with card():
        found = trial("finetune+fgm", "a", **settings, device="cuda")
    assert isinstance(found.model.offset, OnCard)
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-3)


def test_rows_from_the_host_and_the_card_can_be_joined(tiny, card):
    with card():
        reader = Encoder(EncoderSpec("demo", "demo-1", train_layers=1)).to(CARD).eval()
        cached = make_subsets(tiny.train, tiny.groups, ["age"], reader)["age"]
        fresh = replace(
            cached, tokens=reader.tokenize(cached.text, cache=False), weight=torch.ones(len(cached))
        )
        assert cached.tokens.rows[0].device != fresh.tokens.rows[0].device
        both = Rows.join([cached, fresh])
        first, second = reader(both.tokens).cpu().chunk(2)
        assert both.weight.device == CARD
    torch.testing.assert_close(first, second)


def test_every_workflow_runs_on_a_card(tiny, encoder, card):
    posts = demo_posts(400, seed=3)
    posts.to_csv("posts.csv", index=False)
    quick = {"model": encoder, "preset": "quick", "device": "cuda", "quiet": True, "batch_size": 128}
    with card() as mode:
        trained = hatedebias.run("ag", "er+cl", tiny, lr=1e-2, **quick)
        hatedebias.sweep("finetune", "ag,ga", data=tiny, workers=0, **quick)
        hatedebias.check_method("cl", "a", device="cuda", batches=1, batch_size=8)
        hatedebias.run_idxcb("demo", method="idxcb", folds=1, epochs=1, **quick | {"batch_size": 512})
        model = hatedebias.export(trained, "model", device="cuda")
        before = mode.waits
        scores = hatedebias.load(model, device="cuda").score(posts.text)
        assert mode.waits > before
        hatedebias.predict("posts.csv", model=model, out="scored.csv", device="cuda")
        hatedebias.audit(posts, model=model, attributes="age", slices="none", device="cuda")
        repaired = hatedebias.debias(
            posts,
            model,
            "repaired",
            attribute="age",
            method="anchor+counterweight+mindiff",
            lexicon=None,
            epochs=1,
            batch_size=128,
            device="cuda",
            quiet=True,
        )
    np.testing.assert_allclose(scores, hatedebias.load(model, device="cpu").score(posts.text), atol=1e-5)
    np.testing.assert_allclose(pd.read_csv("scored.csv").score, scores, atol=1e-4)
    assert np.isfinite(hatedebias.load(repaired.model, device="cpu").score(posts.text)).all()


def test_a_numbered_card_becomes_the_current_one(monkeypatch):
    current = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    assert [choose_device(name).index for name in ("auto", "cuda:1", "cpu")] == [None, 1, None]
    assert current == ["cuda:1"]


def test_cuda_trains_with_deterministic_kernels_unless_told_not_to(monkeypatch, tiny):
    def strict(device):
        with repeatably(device):
            return torch.are_deterministic_algorithms_enabled()

    assert strict(CUDA) and not strict(CPU)
    with (
        pytest.raises(RunError, match="put_ does not have .* Set HATEDEBIAS_DETERMINISTIC=0"),
        repeatably(CUDA),
    ):
        torch.ones(2).put_(torch.tensor([0]), torch.ones(1))
    assert not torch.are_deterministic_algorithms_enabled()
    asked = []
    monkeypatch.setattr(loop, "repeatably", lambda device: asked.append(device) or repeatably(device))
    trial("finetune", "a", data=tiny)
    assert asked == [CPU]
    monkeypatch.setenv("HATEDEBIAS_DETERMINISTIC", "0")
    assert not strict(CUDA)


@pytest.mark.parametrize(
    "asked, native, config, train_layers, expected",
    [
        ("auto", True, {"hidden_size": 768}, None, "bfloat16-training"),
        ("auto", True, {"dim": 768}, 2, "bfloat16-training"),
        ("auto", True, {"hidden_size": 768}, 1, "float32"),
        ("auto", True, {"hidden_size": 128}, None, "float32"),
        ("auto", False, {"hidden_size": 768}, None, "float32"),
        ("float32", True, {"hidden_size": 768}, None, "float32"),
        ("bfloat16", False, {"hidden_size": 128}, None, "bfloat16"),
        ("bfloat16", True, {"hidden_size": 768, "model_type": "deberta"}, None, "float32"),
    ],
)
def test_the_choice_of_precision(asked, native, config, train_layers, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert choose_precision(asked, CPU, config, train_layers) == expected


def test_training_in_bfloat16_still_scores_in_float32(tiny):
    mixed, full = (trial("finetune", "a", data=tiny, precision=p) for p in ("bfloat16-training", "float32"))
    assert not mixed.losses[0].equals(full.losses[0])
    full.model.load_state_dict(mixed.model.state_dict())
    np.testing.assert_array_equal(
        full.model.score(full.model.encoder.tokenize(full.rows.text)), mixed.scores[0]
    )


def test_the_first_deberta_trains_when_bfloat16_is_asked_for(tiny, tmp_path):
    from transformers import DebertaConfig, DebertaModel

    tokenizer = Encoder(EncoderSpec("demo")).tokenizer
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    DebertaModel(DebertaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(tmp_path / "deberta")
    tokenizer.save_pretrained(tmp_path / "deberta")
    result = trial("finetune", "a", data=tiny, model=str(tmp_path / "deberta"), precision="bfloat16")
    assert np.isfinite(result.scores).all() and result.experiment.settings.precision == "float32"


def test_editing_the_code_under_the_activation_cache_recomputes_it(monkeypatch):
    ids = tokens.Tokens.from_flat(torch.arange(3), np.array([3]), np.zeros(1, bool))

    def cached(factor):
        return tokens.cached("key", ids, 1, lambda batch: factor * batch.flat()[:, None]).flat().sum().item()

    assert (cached(1.0), cached(2.0)) == (3, 3)
    monkeypatch.setattr(tokens, "source_digest", lambda folder: f"{folder}, edited")
    assert cached(2.0) == 6
