"""A layer that a method has changed is run as it stands, whenever and however it was changed."""

from functools import wraps

import numpy as np
import pytest
import torch
from test_encoders import SHORT, encoder, library, network
from tiny_models import ARCHITECTURES, TEXTS, make, piped
from torch import nn
from torch.nn.utils import parametrize

from hatedebias import load
from hatedebias.models.encoder import Encoder, EncoderSpec, active_rows
from hatedebias.models.fast import changed_layer
from hatedebias.models.scorer import load_scorer


class Doubled(nn.Module):
    """Shows its layer's weights, as LoRA's wrappers do."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.weight, self.bias = layer, layer.weight, layer.bias

    def forward(self, x):
        return 2 * self.layer(x)


class DoubledLinear(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def double(module, inputs, output):
    return 2 * output


CHANGES = {
    "wrapped": lambda at: setattr(at, "value", Doubled(at.value)),
    "in a sequence": lambda at: setattr(at, "value", nn.Sequential(at.value, nn.Tanh())),
    "subclassed": lambda at: setattr(at.value, "__class__", DoubledLinear),
    "hooked": lambda at: at.value.register_forward_hook(double),
    "block hooked": lambda at: at.register_forward_pre_hook(lambda _, inputs: (2 * inputs[0], *inputs[1:])),
    "parametrised": lambda at: parametrize.register_parametrization(at.value, "weight", nn.Tanh()),
    "new forward": lambda at: setattr(at.value, "forward", torch.tanh),
    "no bias": lambda at: setattr(at.value, "bias", None),
}


@pytest.mark.parametrize("train_layers, layer", [(None, 2), (1, 2), (1, 0)])
@pytest.mark.parametrize("change", CHANGES)
def test_a_layer_changed_after_tokenising_is_run(change, train_layers, layer):
    ours = encoder(network("bert"), train_layers=train_layers).eval()
    before = ours(tokens := ours.tokenize(SHORT))
    assert ours.is_fast
    CHANGES[change](ours.network.encoder.layer[layer].attention.self)
    expected = library(ours.network, SHORT).last_hidden_state[:, 0]
    assert not torch.allclose(before, expected, atol=1e-3)
    for read in (tokens, ours.tokenize(SHORT)):
        torch.testing.assert_close(ours(read), expected, atol=2e-5, rtol=1e-4)


def test_a_forward_replaced_on_the_class_is_run(monkeypatch):
    model = make("model", "distilbert")
    before = piped(model)
    block = type(load_scorer(model).encoder.network.base_model.transformer.layer[0].ffn)
    stock = block.forward
    monkeypatch.setattr(block, "forward", wraps(stock)(lambda self, x: 2 * stock(self, x)))
    assert np.abs(piped(model) - before).max() > 1e-3
    np.testing.assert_allclose(load(model).score(TEXTS), piped(model), atol=1e-5)


def test_distilbert_as_bert_has_a_stock_forward_pass():
    scorer = load_scorer(model := make("model", "distilbert"), trains=False)
    assert scorer.encoder.is_fast
    scorer.encoder.network.register_forward_hook(lambda *_: None)
    assert not scorer.encoder.is_fast
    np.testing.assert_allclose(scorer.score(TEXTS), piped(model), atol=1e-5)


def test_a_hook_during_a_step_reads_and_trains_the_active_rows():
    ours = encoder(network("bert")).train()
    tokens = ours.tokenize(SHORT)
    with active_rows(ours) as rows:
        ours(tokens)[:, 0].sum().backward()
        rows.step(0.1, 0.5)
        (expected := ours(tokens))[:, 0].sum().backward()
        gradient = rows.grad.clone()
        rows.grad.zero_()
        with ours.network.encoder.layer[0].register_forward_hook(lambda *_: None):
            (h := ours(tokens))[:, 0].sum().backward()
        torch.testing.assert_close((h, rows.grad), (expected, gradient), atol=2e-4, rtol=1e-3)
        assert rows.table.weight.grad is None


def test_frozen_weights_that_were_edited_or_thawed_are_not_read_from_the_cache():
    for shift in (0, 1):
        ours = Encoder(EncoderSpec("demo", "demo-1", train_layers=1)).eval()
        ours.network.embeddings.word_embeddings.weight.data[:, 0] += shift
        h = ours(tokens := ours.tokenize(SHORT))
        torch.testing.assert_close(h, library(ours.network, SHORT).last_hidden_state[:, 0])
    table = ours.network.embeddings.word_embeddings.requires_grad_()
    ours(tokens)[:, 0].sum().backward()
    assert table.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_network_that_nobody_changed_is_not_taken_for_changed(architecture):
    scorer = load_scorer(make("model", architecture), device="cpu")
    scorer.encoder.network(torch.tensor([[2, 7, 9, 3]]), output_hidden_states=True)
    assert changed_layer(scorer.encoder.network) is None
    assert scorer.encoder.is_fast == (architecture in ("bert", "roberta", "xlm-roberta"))
