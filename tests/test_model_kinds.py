"""A model is scored as its maker's library would score it, or refused: adapters, leftovers, ratings, forks."""

import json
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from test_models import edit_config, few, hub  # noqa: F401
from tiny_models import TEXTS, logits_alone, make, piped
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from hatedebias import InputError, Method, audit, debias, export, load, predict, run
from hatedebias.data.demo import demo_posts
from hatedebias.models.pretrained import load_network, revision_of

LORA = {"task_type": "SEQ_CLS", "init_lora_weights": False}


@torch.no_grad()
def adapt(base, folder, config=None, grow=False, **options):
    """Saves an adapter with random weights. Returns peft's own probabilities."""
    tokenizer = AutoTokenizer.from_pretrained(base)
    network = AutoModelForSequenceClassification.from_pretrained(base, **options)
    if grow:
        tokenizer.add_tokens(["soggy turnip"])
        network.resize_token_embeddings(len(tokenizer))
        tokenizer.save_pretrained(folder)
    model = peft.get_peft_model(network, config or peft.LoraConfig(**LORA)).eval()
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight) * weight.requires_grad
    model.save_pretrained(folder, save_embedding_layers=grow)
    inputs = [tokenizer(text, truncation=True, return_tensors="pt") for text in TEXTS]
    return torch.cat([model(**one).logits for one in inputs]).softmax(-1).numpy()


def edit(file, **changes):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | changes))


def add_weights(file="model/model.safetensors", **shapes):
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    save_file(weights | {name: torch.ones(shape) for name, shape in shapes.items()}, file)


@pytest.mark.parametrize(
    "architecture, folder, config",
    [
        ("bert", "base", peft.LoraConfig(**LORA)),
        ("bert", "adapter", peft.LoraConfig(**LORA, target_modules="all-linear", use_dora=True)),
        ("roberta", "adapter", peft.IA3Config(task_type="SEQ_CLS")),
        ("distilbert", "base", peft.LoraConfig(**LORA, target_modules=["q_lin", "word_embeddings"])),
        ("llama", "adapter", peft.LoraConfig(**LORA, use_rslora=True)),
        ("bert", "adapter", peft.LoraConfig(init_lora_weights=False)),
    ],
)
def test_an_adapter_gives_pefts_scores_and_export_merges_it(architecture, folder, config):
    before = logits_alone(make("base", architecture)).softmax(-1)[:, 0].numpy()
    expected = adapt("base", folder, config)[:, 0]
    assert np.abs(expected - before).max() > 0.01
    np.testing.assert_allclose(load(folder).score(TEXTS), expected, atol=1e-4)
    assert not list(export(folder, "merged", quiet=True).glob("adapter*"))
    np.testing.assert_allclose(piped("merged"), expected, atol=1e-4)


@pytest.mark.parametrize("grow", [False, True])
def test_an_adapter_brings_its_own_head_and_words_to_a_bare_encoder(grow):
    expected = adapt(make("base", auto=AutoModel), "adapter", grow=grow, num_labels=3)[:, 2]
    np.testing.assert_allclose(load("adapter", "2").score(TEXTS), expected, atol=1e-4)
    revision = revision_of("adapter")
    make("base", auto=AutoModel, initializer_range=0.1)
    assert revision_of("adapter") != revision


def test_an_adapter_is_repaired_and_serves_as_an_encoder(small):
    adapt(make("base"), "adapter")
    result = debias(demo_posts(600), "adapter", "fixed", attribute="age", generated=0, epochs=1, quiet=True)
    assert load(result.model).score(TEXTS).std() > 0 and not list(result.model.glob("adapter*"))
    name = "encoder.layer.0.attention.self.query.weight"
    base, merged = (load_network(folder).get_parameter(name) for folder in ("base", "adapter"))
    assert not torch.allclose(base, merged) and merged.requires_grad
    assert (
        run("a", "finetune", **small | {"data": few(), "model": "adapter"}, quiet=True).scores[-1].std() > 0
    )


@pytest.mark.parametrize("mirror", [False, True])
def test_an_adapter_on_the_hub(hub, mirror):  # noqa: F811
    hub["mirror"] = mirror
    expected = adapt(make("b" * 40), "a" * 40)[:, 0]
    edit(f"{'a' * 40}/adapter_config.json", base_model_name_or_path="team/base", revision="b" * 40)
    for _ in range(2):
        hub["asked"].clear()
        np.testing.assert_allclose(load("team/adapter").score(TEXTS), expected, atol=1e-4)
    assert mirror or not hub["asked"]


def test_adapters_that_cannot_be_scored_rightly(monkeypatch):
    adapt(make("base"), "prompt", peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2))
    adapt(make("bare", "deberta", auto=AutoModel), "no_pooler")
    adapt("base", "adapter")
    for copy in ("extra", "newer", "moved", "half"):
        shutil.copytree("adapter", copy)
    add_weights("extra/adapter_model.safetensors", **{"base_model.model.gate.weight": 3})
    edit("newer/adapter_config.json", use_novelty=True)
    edit("moved/adapter_config.json", base_model_name_or_path="/no/such/folder")
    shutil.copy("adapter/adapter_model.safetensors", make("half_beside"))
    Path("half/adapter_model.safetensors").unlink()
    causes = {
        "prompt": "cannot be merged",
        "no_pooler": "lacks pooler",
        "extra": "gate",
        "newer": "use_novelty",
    }
    causes |= {
        "moved": "was not found",
        "half": "lacks its weights",
        "half_beside": "without its adapter_config",
    }
    for folder, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            load(folder)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r"pip install '\.\[peft\]'"):
        load("adapter")


def more_tokens(special=False):
    tokenizer = AutoTokenizer.from_pretrained("model")
    tokenizer.add_special_tokens({"bos_token": "<new>"}) if special else tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained("model")


OF_THE_ENCODER = [
    (lambda: edit_config(auto_map={"AutoModel": "own.Model"}), "needs its own code"),
    (lambda: edit("model/tokenizer_config.json", auto_map={"AutoTokenizer": ["own.T", None]}), "own code"),
    (lambda: edit_config(position_embedding_type="relative_key"), "relative_key positions"),
    (lambda: add_weights(**{"bert.encoder.layer.0.output.adapter.weight": 3}), "no place for"),
    (more_tokens, "more tokens than the model has embeddings"),
]
OF_THE_CLASSIFIER = [
    (lambda: edit_config(auto_map={"AutoModelForSequenceClassification": "own.Model"}), "file.py:name"),
    (lambda: edit_config(architectures=["BertWithMeanPooling"]), "saved as a BertWithMeanPooling"),
    (lambda: edit_config(architectures=["BertForTokenClassification"]), "saved as a"),
    (lambda: add_weights(temperature=1), "no place for temperature"),
    (lambda: Path("model/head.pt").touch(), "holds head.pt"),
    (lambda: Path("model/model_head.pkl").touch(), "SetFit .* file.py:name"),
    (lambda: Path("model/model.safetensors").rename("model/model.onnx"), "ONNX .* file.py:name"),
]


@pytest.mark.parametrize("change, cause", OF_THE_ENCODER + OF_THE_CLASSIFIER)
def test_a_model_that_would_load_as_another_is_refused(change, cause, small):
    make("model"), change()
    with pytest.raises(InputError, match=cause) as caught:
        load("model")
    assert "\n" not in str(caught.value)
    if (change, cause) in OF_THE_ENCODER:
        with pytest.raises(InputError, match=cause):
            run("a", "finetune", **small | {"data": few(), "model": "model"}, quiet=True)


def test_leftovers_that_never_touched_a_score_are_accounted_for():
    expected = piped(make("model", "roberta"))
    add_weights(**{"roberta.pooler.dense.bias": 32, "lm_head.bias": 3, "roberta.embeddings.position_ids": 40})
    Path("model/optimizer.pt").touch(), Path("model/model.onnx").touch(), more_tokens(special=True)
    edit_config(position_embedding_type="absolute", return_dict=False)
    np.testing.assert_allclose((scorer := load("model")).score(TEXTS), expected, atol=1e-5)
    with pytest.raises(InputError, match="none for '<new>'"):
        scorer.score("a <new> plan")


def test_ratings_keep_their_scale():
    make("model", kind="single", problem_type="regression")
    weights = {name: weight.clone() for name, weight in load_file("model/model.safetensors").items()}
    posts = demo_posts(600)
    texts = list(posts.text[:40])
    weights["classifier.bias"] += 3 - logits_alone("model", texts).mean()
    save_file(weights, "model/model.safetensors")
    ratings = logits_alone("model", texts)[:, 0].numpy()
    flags = (ratings >= 3).tolist()
    assert 0 < sum(flags) < 40
    for model in ("model", export("model", "onnx", format="onnx", quiet=True)):
        np.testing.assert_allclose(load(model).score(texts), ratings, atol=1e-4)
        assert load(model, threshold=3).flag(texts).tolist() == flags
        with pytest.raises(InputError, match="--threshold"):
            predict(posts, model, "scored.csv")
    predict(posts[:40], "model", "scored.csv", threshold=3)
    assert pd.read_csv("scored.csv").prediction.astype(bool).tolist() == flags
    recall = audit(posts[:40], model="model", threshold=3, quiet=True).metrics["recall"]
    assert recall == pytest.approx(np.mean(np.array(flags)[posts.label[:40] == 1]))
    for format in ("transformers", "onnx"):
        folder = export(
            "model", f"cut_{format}", format=format, threshold=3, check=posts[["text"]], quiet=True
        )
        assert load(folder).flag(texts).tolist() == flags
    repair = {"attribute": "age", "generated": 0, "epochs": 1, "quiet": True}
    for refused in (lambda: audit(posts, model="model"), lambda: debias(posts, "model", "fixed", **repair)):
        with pytest.raises(InputError, match="--threshold"):
            refused()
    assert 0 < load(debias(posts, "model", "fixed", threshold=3, **repair).model).flag(texts).mean() < 1


def test_onnx_keeps_a_tokenizer_that_splits_special_tokens():
    texts = ["a [SEP] plan", "[CLS] heck [PAD]"]
    whole = piped(make("model"), texts)
    edit("model/tokenizer_config.json", split_special_tokens=True)
    assert np.abs((expected := piped("model", texts)) - whole).max() > 1e-3
    folder = export("model", "served", format="onnx", quiet=True)
    np.testing.assert_allclose(load(folder).score(texts), expected, atol=1e-4)
    assert "encode_special_tokens = True" in (folder / "README.md").read_text()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("format", ["transformers", "onnx"])
def test_a_forked_process_scores(format):
    threads, texts = torch.get_num_threads(), TEXTS * 20
    scorers = [load(export(make("model"), "served", format=format, quiet=True), device="cpu", threads=2)]

    def score_and_close():
        np.testing.assert_allclose(scorers.pop().score(texts), expected, atol=1e-5)

    try:
        expected = scorers[0].score(texts)
        child = multiprocessing.get_context("fork").Process(target=score_and_close)
        child.start(), child.join(30), child.kill()
        assert child.exitcode == 0
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("status", [429, 500, 403])
def test_a_hub_that_fails_is_not_answered_from_the_cache(hub, status):  # noqa: F811
    commit = make("a" * 40)
    load("team/model")
    hub["status"] = status
    with pytest.raises(InputError, match=f"revision 'main' .*answered {status}"):
        load("team/model", revision="main")
    assert load("team/model").revision == commit


def test_bin_weights_start_no_conversion(hub, monkeypatch):  # noqa: F811
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    started = []
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *a, **k: started.append(a))
    expected, file = piped(folder := make("a" * 40)), Path(folder, "model.safetensors")
    torch.save(load_file(file), Path(folder, "pytorch_model.bin"))
    file.unlink()
    for _ in range(2):
        hub["asked"].clear()
        np.testing.assert_allclose(load("team/model").score(TEXTS), expected, atol=1e-5)
    assert not hub["asked"] and not started


def test_a_run_whose_method_hooked_a_layer_is_not_exported_as_stock(small):
    class Doubling(Method, name="test-doubling"):
        "Doubles the values of the last layer."

        def begin(self, model, stage, rows):
            value = model.encoder.network.encoder.layer[-1].attention.self.value
            value.register_forward_hook(lambda module, inputs, output: 2 * output)

    settings = small | {"data": few(), "train_layers": 1, "quiet": True}
    plain, hooked = (run("a", method, **settings) for method in ("finetune", "finetune+test-doubling"))
    assert np.abs(plain.scores[-1] - hooked.scores[-1]).max() > 1e-4
    with pytest.raises(InputError, match="changed what encoder.layer.1.attention.self.value computes"):
        export(hooked, "out")
