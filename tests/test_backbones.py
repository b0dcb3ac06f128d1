"""Decoders train like encoders, adapters store little, and both export as the run scored."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny_models import DECODER, SIZES, make
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedTokenizerFast,
    pipeline,
)

import hatedebias
from hatedebias import export, load, run
from hatedebias.data.catalog import open_data
from hatedebias.experiments import stages
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.config import configure, new_learner
from hatedebias.experiments.stages import trial
from hatedebias.models.encoder import Encoder, EncoderSpec
from hatedebias.models.pretrained import load_tokenizer
from hatedebias.reports.runs import sort_runs

END, PAD = "[SEP]", "[PAD]"
AWKWARD = ["heck", "", "  ", "soggy turnip " * 30, f"a plan {END}", f"a {PAD} plan {PAD}", END]
TOKENIZERS = {
    "gpt2": {"eos_token": END},  # no padding token
    "llama": {"eos_token": END, "pad_token": PAD, "padding_side": "left"},
    "qwen3": {"eos_token": END, "pad_token": END},
}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """Folders of language models whose tokenizers, like GPT-2's, add no token to a text. And one of BERT."""
    home = tmp_path_factory.mktemp("backbones")
    words = Tokenizer(models.WordLevel(load_tokenizer("demo").get_vocab(), unk_token="[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    for name, special in TOKENIZERS.items():
        config = AutoConfig.for_model(
            name, vocab_size=words.get_vocab_size(), **SIZES, **DECODER, head_dim=16
        )
        torch.manual_seed(0)
        AutoModelForCausalLM.from_config(config).save_pretrained(home / name)
        PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(home / name)
    make(home / "bert", auto=AutoModel, initializer_range=0.05)
    return {folder.name: str(folder) for folder in home.iterdir()}


@pytest.fixture(scope="module")
def data():
    few = cut_down(open_data("demo"), 64)
    few.held_out["test"].loc[: len(AWKWARD) - 1, "text"] = AWKWARD
    few.train.loc[: len(AWKWARD) - 1, "text"] = AWKWARD
    return few


@pytest.fixture
def quick(small, data):
    return small | {"data": data, "quiet": True}


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_decoder_is_read_at_its_last_token_whatever_its_batch(backbone, name):
    encoder = Encoder(EncoderSpec(backbone[name], max_length=8)).eval()
    network, tokenizer = (kind.from_pretrained(backbone[name]) for kind in (AutoModel, AutoTokenizer))
    read_as = {
        "heck": "heck",
        "a lovely plan": "a lovely plan",
        "": ".",
        "soggy plan " * 9: "soggy plan " * 4,
    }
    alone = [network(tokenizer(text, return_tensors="pt").input_ids)[0][0, -1] for text in read_as.values()]
    tokens = encoder.tokenize(read_as)
    torch.testing.assert_close(encoder(tokens), torch.stack(alone), atol=1e-5, rtol=0)
    assert tokens.truncated.tolist() == [False, False, False, True]


def test_a_decoder_with_no_token_to_pad_with_ignores_its_batch(backbone):
    tokenizer = AutoTokenizer.from_pretrained(backbone["gpt2"], eos_token=None)
    encoder = Encoder(EncoderSpec(backbone["gpt2"]), tokenizer=tokenizer).eval()
    tokens = encoder.tokenize(AWKWARD)
    alone = torch.cat([encoder(tokens[i : i + 1]) for i in range(len(tokens))])
    assert encoder.tokenizer.pad_token is None
    torch.testing.assert_close(encoder(tokens), alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name, lora", [("gpt2", None), ("llama", 4), ("bert", 4)])
def test_it_learns_where_the_head_alone_does_not(backbone, name, lora):
    settings = {"model": backbone[name], "data": cut_down(open_data("demo"), 400), "epochs": 3}
    head, whole = (trial("finetune", "a", **settings, **how) for how in ({"train_layers": 0}, {"lora": lora}))
    assert whole.metrics["auc"] > head.metrics["auc"] + 0.1


@pytest.mark.parametrize("train_layers", [None, 1])
@pytest.mark.parametrize("name, lora", [("gpt2", None), ("gpt2", 2), ("llama", 2), ("bert", 2)])
def test_a_teacher_and_a_perturbation_work(backbone, data, name, lora, train_layers):
    settings = {"model": backbone[name], "data": data, "lora": lora, "train_layers": train_layers}
    done = trial("clf+fgm", "ag", radius=1, **settings)
    plain = trial("clf+fgm", "a", radius=1e-9, **settings)
    assert (done.losses[-1].max() > 0).all() and len(done.losses[-1].columns) > len(plain.losses[0].columns)
    assert done.losses[0]["adversarial"][0] > plain.losses[0]["adversarial"][0]
    first, second = (learner.state() for learner in done.learners)
    learnt = [key for key in first if key.startswith("model.encoder.network.") and "pooler" not in key]
    assert all(not torch.equal(first[key], second[key]) for key in learnt)
    assert {"lora_" in key for key in learnt} == {bool(lora)}
    assert any(".0." in key for key in learnt) == (train_layers is None)


def test_a_decoder_with_outsize_numbers_starts_as_unsure_as_an_encoder(backbone, data):
    network = AutoModel.from_pretrained(backbone["gpt2"])
    network.ln_f.bias.data[:3] = torch.tensor([200.0, 60.0, -50.0])
    shutil.copytree(backbone["gpt2"], "outsize")
    network.save_pretrained("outsize")
    assert trial("finetune", "a", model="outsize", data=data).losses[0]["classification"].max() < 1


def test_adapters_start_from_the_pretrained_network_and_the_seed(data):
    def model(**settings):
        return new_learner(configure("finetune", data, "quick", "cpu", model="demo", **settings), CPU).model

    plain, adapted, again, other = model(), model(lora=4), model(lora=4), model(lora=4, seed=1)
    tokens = plain.encoder.tokenize(AWKWARD)
    np.testing.assert_allclose(adapted.score(tokens), plain.score(tokens), atol=1e-6)
    torch.testing.assert_close(adapted.state_dict(), again.state_dict(), rtol=0, atol=0)
    key = next(key for key in adapted.state_dict() if "lora_A" in key)
    assert not torch.equal(adapted.state_dict()[key], other.state_dict()[key])


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_adapters_have_their_own_learning_rate(data, preset):
    def experiment(**settings):
        return configure("finetune", data, preset, "cpu", model="demo", **settings)

    usual = experiment().settings.lr
    assert experiment(lora=8).settings.lr > 3 * usual and "lr" not in experiment(lora=8).overrides
    assert experiment(lora=8, lr=usual).overrides == {"model": "demo", "lora": 8, "lr": usual}
    assert len({experiment(lr=usual, lora=rank).key for rank in (None, 4, 8)}) == 3
    assert experiment(lora="none").describe() == experiment().describe()


def test_a_run_that_was_stopped_resumes_to_the_same_scores(backbone, quick, monkeypatch, tmp_path):
    settings, advance = quick | {"model": backbone["gpt2"], "lora": 2}, stages.advance
    whole = run("ag", "clf+cl", **settings)
    monkeypatch.setenv("HATEDEBIAS_RUNS", str(tmp_path / "stopped"))

    def stop_in_the_second(experiment, learner, path, *more):
        if len(path) == 2:
            raise KeyboardInterrupt
        return advance(experiment, learner, path, *more)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, "advance", stop_in_the_second)
        run("ag", "clf+cl", **settings)
    (saved,) = (tmp_path / "stopped").glob("stages/*/weights.safetensors")
    assert all("lora_" in key for key in load_file(saved) if key.startswith("model.encoder.network."))
    np.testing.assert_array_equal(run("ag", "clf+cl", **settings).scores, whole.scores)

    kept = {key: weight.clone() for key, weight in stages.final_weights(whole).items()}
    whole.stage_folders[-1].weights.unlink()  # as a sweep does
    torch.testing.assert_close(stages.final_weights(whole, "cpu", data=quick["data"]), kept, rtol=0, atol=0)


@pytest.mark.parametrize(
    "name, method, settings",
    [
        ("gpt2", "finetune", {}),
        ("gpt2", "er+threshold", {"lora": 2}),
        ("gpt2", "agem+ear+leace", {"lora": 2}),
        ("llama", "finetune", {"lora": 2, "train_layers": 1}),
        ("qwen3", "finetune", {"lora": 2, "layer": 1}),
        ("bert", "finetune", {"lora": 2}),
    ],
)
def test_the_export_is_a_plain_classifier_with_the_runs_scores(backbone, quick, data, name, method, settings):
    result = run("ag", method, **quick | {"model": backbone[name]} | settings)
    folder, texts = export(result, "shipped"), data.held_out["test"].text
    assert not [*folder.glob("adapter*")] and not any(
        "lora" in key for key in load_file(folder / "model.safetensors")
    )
    np.testing.assert_allclose(load(folder).score(texts), result.scores[-1], atol=1e-4)
    classify = pipeline("text-classification", str(folder), device="cpu", top_k=None, truncation=True)
    some = [bool(classify.tokenizer(text).input_ids) for text in texts]  # Transformers needs a token
    for batch_size in (1, 16):
        rows = classify(texts[some].tolist(), batch_size=batch_size)
        scores = [label["score"] for row in rows for label in row if label["label"] == "abusive"]
        np.testing.assert_allclose(scores, result.scores[-1][some], atol=1e-4)


@pytest.mark.parametrize(
    "name, method, format", [("llama", "er+threshold", "transformers"), ("llama", "clf", "onnx")]
)
def test_a_head_that_transformers_lacks_still_reads_the_last_token(
    backbone, quick, data, name, method, format
):
    result = run("a", method, **quick | {"model": backbone[name], "lora": 2})
    folder = export(result, "shipped", format=format)
    assert not (folder / "config.json").exists()
    np.testing.assert_allclose(load(folder).score(data.held_out["test"].text), result.scores[-1], atol=1e-4)


def test_a_stored_export_is_read_at_the_token_that_its_format_says(root):
    stored = root / "tests/stored/head_format_2"
    expected = json.loads((stored / "scores.json").read_text())
    np.testing.assert_allclose(load(stored / "model").score([*expected]), [*expected.values()], atol=1e-5)

    shutil.copytree(stored / "model", "older")  # format 1 knew only the first token
    layers = json.loads(Path("older/head.json").read_text())["layers"]
    Path("older/head.json").write_text(json.dumps({"format": 1, "layers": layers}))
    first, second = load("older").score(["a lovely plan", "a soggy turnip"])
    assert first == pytest.approx(second)


def test_a_sweep_and_its_report_keep_ranks_apart(quick):
    done = hatedebias.sweep("finetune,tfidf", "a", lora="none,2,4", workers=0, **quick)
    ranks = [(each.config["method"], each.config["settings"]["lora"]) for each in done.runs]
    assert ranks == [("finetune", None), ("finetune", 2), ("finetune", 4), ("tfidf", None)]
    labels = [variant.label for variant in sort_runs(done.runs)[0].variants]
    assert labels == ["finetune", "finetune (lora=2)", "finetune (lora=4)", "tfidf"]


def test_idxcb_trains_a_decoder_with_adapters(backbone):
    settings = {"model": backbone["gpt2"], "lora": 2, "max_length": 16, "epochs": 1, "batch_size": 128}
    hatedebias.run_idxcb("demo", folds=1, workers=0, device="cpu", quiet=True, **settings)
    vanilla, idxcb = hatedebias.stored_runs()
    assert idxcb.config["settings"]["lora"] == 2 and idxcb.records()[-1]["last_token"]
    assert vanilla.scores[-1].std() > 0 and not np.allclose(vanilla.scores, idxcb.scores)


def test_adapters_that_cannot_be_had_are_refused(cli, monkeypatch):
    command = ["run", "--data", "demo", "--model", "demo", "--preset", "quick", "--order", "a", "--quiet"]
    status, _, said = cli(*command, lora=0)
    assert status == 2 and "lora must be" in said
    status, _, said = cli(*command, lora=2, train_layers=0)
    assert status == 2 and "no layer to adapt" in said
    monkeypatch.setitem(sys.modules, "peft", None)
    status, _, said = cli(*command, lora=2)
    assert status == 2 and "pip install '.[peft]'" in said
