"""Scoring, predict, export and debias, on small models that are made here."""

import json
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, pipeline

from hatedebias import InputError, run
from hatedebias.data.catalog import open_data
from hatedebias.data.demo import demo_posts
from hatedebias.data.tables import read_table
from hatedebias.models.pretrained import load_tokenizer, revision_of
from hatedebias.models.scorer import load_scorer
from hatedebias.repair.debias import debias
from hatedebias.shipping.export import export
from hatedebias.shipping.predict import predict

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 40}
WIDE = {"intermediate_size": 64}
ARCHITECTURES = {
    "bert": WIDE,
    "roberta": WIDE,
    "distilbert": {"hidden_dim": 64},
    "electra": WIDE | {"embedding_size": 32},
    "gpt2": {"bos_token_id": 2, "eos_token_id": 3},
    "xlnet": {"d_model": 32, "n_head": 2, "d_head": 16, "d_inner": 64, "bos_token_id": 2, "eos_token_id": 3},
}
KINDS = {
    "softmax": {"id2label": {0: "toxic", 1: "non-toxic"}},
    "three": {"id2label": {0: "hate", 1: "offensive", 2: "neither"}},
    "single": {"id2label": {0: "toxicity"}},
    "multi": {"id2label": {0: "insult", 1: "threat"}, "problem_type": "multi_label_classification"},
}
TEXTS = [*demo_posts(12, seed=5).text, "", "NA", "soggy turnip " * 60]
QUICK = {"device": "cpu", "quiet": True, "epochs": 1}


def make(folder, architecture="bert", kind="softmax", auto=AutoModelForSequenceClassification, side="right"):
    tokenizer = load_tokenizer.__wrapped__("demo")
    tokenizer.model_max_length, tokenizer.padding_side = 38, side
    tokenizer.init_kwargs["padding_side"] = side
    options = SIZES | ARCHITECTURES[architecture] | KINDS[kind] | {"initializer_range": 0.2}
    if architecture == "xlnet":  # its positions are relative
        del options["max_position_embeddings"]
    torch.manual_seed(0)
    network = auto.from_config(
        AutoConfig.for_model(architecture, vocab_size=len(tokenizer), pad_token_id=0, **options)
    )
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def piped(folder, texts=TEXTS):
    """Scores as a user of plain Transformers would get them, one text at a time."""
    classify = pipeline("text-classification", str(folder), device="cpu", top_k=None, truncation=True)
    combine = max if classify.model.config.problem_type == "multi_label_classification" else sum
    harmless = ("non-toxic", "neither", "harmless")
    return np.array(
        [combine(r["score"] for r in row if r["label"] not in harmless) for row in classify(texts)]
    )


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """A classifier that has learned the demo corpus, with its biases."""
    folder = tmp_path_factory.mktemp("deployed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HATEDEBIAS_RUNS", str(folder / "runs"))
        result = run(
            "ag", "finetune", "demo", model="demo", preset="quick", device="cpu", lr=3e-3, quiet=True
        )
    return export(result, folder / "shipped")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert"])
def test_scores_are_the_pipelines_before_and_after_moving_the_threshold(architecture, kind):
    scorer = load_scorer(make("model", architecture, kind), device="cpu")
    scores = scorer.score(TEXTS)
    assert scores.std() > 1e-3 and scorer.truncated == 1 / len(TEXTS)
    np.testing.assert_allclose(scores, piped("model"), atol=1e-5)
    scorer.offset += 0.7
    scorer.save(Path("moved"))
    expected = torch.from_numpy(scores).logit().sub(0.7).sigmoid()
    np.testing.assert_allclose(piped("moved", TEXTS[:8]), expected[:8], atol=1e-5)


@pytest.mark.parametrize("architecture, side", [("gpt2", "left"), ("gpt2", "right"), ("xlnet", "left")])
def test_a_decoder_is_scored_on_its_last_token(architecture, side):
    scorer = load_scorer(make("model", architecture, side=side), device="cpu")
    assert scorer.encoder.tokenizer.padding_side == side
    np.testing.assert_allclose(scorer.score(TEXTS), piped("model"), atol=1e-5)


@pytest.mark.parametrize(
    "architecture, kind, layers",
    [("bert", "multi", None), ("roberta", "single", 1), ("distilbert", "three", 1), ("xlnet", "softmax", 1)],
)
def test_debias_keeps_the_architecture_and_the_pipeline_agrees(architecture, kind, layers):
    side = "left" if architecture == "xlnet" else "right"
    model, posts = make("theirs", architecture, kind, side=side), demo_posts(500, seed=3)
    untouched = revision_of(model)
    result = debias(posts, model, "out", attribute="age", train_layers=layers, **QUICK)
    assert revision_of(model) == untouched
    old, new = (json.loads(Path(m, "config.json").read_text()) for m in (model, result.model))
    assert all(old.get(key) == new.get(key) for key in ("architectures", "id2label", "problem_type"))
    old, new = (load_file(Path(m, "model.safetensors")) for m in (model, result.model))
    changed = [name for name in old if not torch.equal(old[name], new[name])]
    assert old.keys() == new.keys() and any(re.search("classifier|logits_proj", name) for name in changed)
    assert any("layer.0" in name for name in changed) == (layers is None)
    held = pd.read_parquet("out/replay.parquet").query("part == 'held out'")
    flagged = piped(result.model, held.text.tolist()) >= 0.5
    after = result.metrics["attributes"]["age"]["after"]
    assert (flagged[held.label == 0].mean(), flagged[held.label == 1].mean()) == pytest.approx(
        (after["fpr"], after["recall"])
    )


@pytest.mark.parametrize("limit", [0.05, 5])
def test_a_limit_that_looks_like_points_is_questioned(limit, cli):
    status, _, said = cli("debias", "absent.csv", model="absent", attribute="age", out="out", max_gap=limit)
    assert status != 0 and ("Five points is 0.05" in said) == (limit == 5)


def test_a_second_call_protects_the_first_attribute_without_its_file(deployed, cli):
    options = {"lr": 3e-3, "epochs": 1, "device": "cpu", "tolerance": 0.1}
    demo_posts(4000, seed=11).drop(columns="gender").to_csv("june.csv", index=False)
    status, _, said = cli("debias", "june.csv", model=deployed, attribute="age", out="june", **options)
    assert status == 0 and "all layers" in said and "users' posts" in said
    Path("june.csv").unlink()
    shutil.move("june", "archive")
    july = demo_posts(4000, seed=12).drop(columns="age")
    july.to_csv("july.csv", index=False)
    _, out, _ = cli(
        "debias", "july.csv", "--json", model="archive/model", attribute="gender", out="july", **options
    )
    age, gender = json.loads(out)["attributes"].values()
    first = json.loads(Path("archive/metrics.json").read_text())["attributes"]["age"]
    assert age["before"] == first["after"]
    assert gender["after"]["gap"] < 0.6 * gender["before"]["gap"]

    # The age gap is judged on many new rows: on the 561 harmless held-out ones its standard error is 3 points.
    fresh = demo_posts(16000, seed=14).query("label == 0")
    forgetful = debias(july, "archive/model", "control", attribute="gender", forget=True, lr=3e-3, **QUICK)
    original, kept, lost = (
        np.ptp(pd.Series(load_scorer(model).score(fresh.text) >= 0.5).groupby(fresh.age.to_numpy()).mean())
        for model in (deployed, "july/model", forgetful.model)
    )
    assert kept < 0.5 * original
    assert kept < lost - 0.02 and "No longer protected" in str(forgetful)

    shipped = b"".join(file.read_bytes() for file in Path("july/model").iterdir())
    assert not any(text.encode() in shipped for text in july.text[:200])
    card = Path("july/model/README.md").read_text()
    assert f"{100 * age['after']['gap']:.2f}" in card and "## Limits" in card and str(Path.cwd()) not in card


def test_a_fail_writes_the_model_and_exits_1(deployed, cli):
    posts = demo_posts(600, seed=3).replace({"age": {"older": "<script>|\x1b[2J"}})
    posts.to_csv("posts.csv", index=False)
    status, out, _ = cli("debias", "posts.csv", model=deployed, attribute="age", out="out", lr=1e-9, epochs=1)
    card = Path("out/model/README.md").read_text()
    assert status == 1 and "FAIL" in out and "FAIL" in card
    assert "<script>" not in card and "\x1b" not in out + card
    assert len(piped("out/model", TEXTS[:2])) == 2


def test_a_lexicon_is_debiased_and_remembered(deployed):
    first = debias(demo_posts(3000, seed=4), deployed, "words", lexicon="demo", lr=3e-3, **QUICK)
    ((name, found),) = first.metrics["attributes"].items()
    assert found["after"]["gap"] < 0.75 * found["before"]["gap"]
    assert first.metrics["words"]["fped"] < first.metrics["words_before"]["fped"]
    second = debias(demo_posts(400, seed=5), first.model, "age", attribute="age", **QUICK)
    assert list(second.metrics["attributes"]) == [name, "age"]


def test_debias_refuses_what_would_lose_something(deployed):
    posts = demo_posts(400, seed=3)
    model = debias(posts, deployed, "june", attribute="age", **QUICK).model
    before = revision_of(str(model))
    Path("link").symlink_to("june")

    def refused(match, model=model, out="july", data=posts, **options):
        with pytest.raises(InputError, match=match):
            debias(data, model, out, **{"attribute": "gender", **QUICK, **options})

    for out in ("june", "june/model", "june/model/inner", "link"):
        refused("would change the input", out=out, overwrite=True)
    refused("--overwrite", model=deployed, out="june")
    refused("The model itself is", model="june")
    refused("either --attribute", lexicon="demo")
    refused("Too few rows", data=posts[:20])
    refused("Did you mean 'gender'", attribute="gendr")
    refused("--forget", model=shutil.copytree(model, "elsewhere/model"))
    state = Path("june/state.json")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"format": 99}))
    refused("newer hatedebias")
    assert revision_of(str(model)) == before and not Path("july/model").exists()
    debias(posts, deployed, "june", attribute="age", overwrite=True, **QUICK)
    assert revision_of(str(model)) == before and json.loads(state.read_text())["format"] == 1


@pytest.mark.parametrize(
    "method, architecture, stock",
    [("finetune", a, True) for a in ("roberta", "distilbert", "electra")]
    + [("clf", "bert", False), ("vanilla", "bert", False)],
)
def test_an_exported_run_gives_its_stored_scores(method, architecture, stock, small, cli):
    data = open_data("demo")
    data = type(data)("few", data.train[:200], {"test": data.held_out["test"][:60]}, data.groups)
    encoder = make("encoder", architecture, auto=AutoModel)
    result = run("a", method, **small | {"model": encoder, "data": data}, quiet=True)
    status, out, _ = cli("export", result.folder.name, "shipped")
    texts, card = data.held_out["test"].text.tolist(), Path("shipped/README.md").read_text()
    assert status == 0 and ("plain Transformers" in out) == stock != (
        "needs the `hatedebias` package" in card
    )
    np.testing.assert_allclose(load_scorer("shipped").score(texts), result.scores[-1], atol=1e-4)
    if stock:
        np.testing.assert_allclose(piped("shipped", texts), result.scores[-1], atol=1e-4)
    elif method == "clf":
        with pytest.raises((ValueError, OSError)):
            pipeline("text-classification", "shipped")
        again = debias(demo_posts(400, seed=3), "shipped", "next", attribute="age", **QUICK).model
        assert list(
            debias(demo_posts(400), again, "last", attribute="gender", **QUICK).metrics["attributes"]
        ) == ["age", "gender"]


def test_export_retrains_dropped_weights_and_overwrites_nothing(small, cli):
    result = run("a", "er", **small, out="results", quiet=True)
    next(Path("runs").rglob("weights.safetensors")).unlink()
    status, _, said = cli("export", "results", "shipped")
    assert status == 0 and "Training them again" in said
    texts = open_data("demo").held_out["test"].text
    np.testing.assert_allclose(load_scorer("shipped").score(texts), result.scores[-1], atol=1e-4)
    assert "not empty" in cli("export", result.folder, "shipped")[2]
    assert result.folder.name in cli("export", "nothing", "other")[2]


def test_export_retrains_a_run_that_unset_its_methods_default(small):
    result = run("a", "recommended", **small, train_layers="none", quiet=True)
    next(Path("runs").rglob("weights.safetensors")).unlink()
    scores = load_scorer(export(result, "shipped")).score(open_data("demo").held_out["test"].text)
    np.testing.assert_allclose(scores, result.scores[-1], atol=1e-4)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_predict_keeps_rows_order_and_columns(suffix, deployed):
    table = demo_posts(2100, seed=2)[["age", "text"]].assign(id=[f"{i:05}" for i in range(2100)])
    table.loc[:3, "text"] = ["=HYPERLINK(1)", 'two\nlines, "quoted"', "None", ""]
    table.rename(columns={"text": " Text"}).to_csv("posts.csv", index=False, sep=";")
    done = predict("posts.csv", deployed, f"out.{suffix}", quiet=True)
    written, scores = read_table(f"out.{suffix}"), load_scorer(deployed).score(table.text)
    if suffix in ("csv", "tsv"):
        table.loc[0, "text"] = "'=HYPERLINK(1)"
    assert list(written) == ["age", " Text", "id", "score", "prediction"]
    assert written.iloc[:, :3].to_numpy().tolist() == table.to_numpy().tolist()
    np.testing.assert_allclose(written.score.astype(float), scores, atol=1e-6)
    assert (written.prediction == "1").tolist() == (scores >= 0.5).tolist() and done["rows"] == 2100
    if suffix == "xlsx":
        assert openpyxl.load_workbook("out.xlsx").active["B2"].data_type == "s"


def test_predict_keeps_types(deployed):
    table = pd.DataFrame({"text": ["a", None], "n": pd.array([2**60, None]), "tags": [["x"], []]})
    table.to_parquet("posts.parquet")
    predict("posts.parquet", deployed, "out.parquet")
    predict("posts.parquet", deployed, "out.jsonl")
    predict("out.jsonl", deployed, "again.jsonl", prefix="new_")
    assert pd.read_parquet("out.parquet", dtype_backend="pyarrow").n[0] == 2**60
    rows = [json.loads(line) for line in Path("again.jsonl").read_text().splitlines()]
    assert [(r["text"], r["n"], r["tags"]) for r in rows] == [("a", 2**60, ["x"]), (None, None, [])]
    assert all(r["score"] == r["new_score"] for r in rows)


def test_predict_loses_nothing_on_bad_input(deployed, cli):
    Path("posts.csv").write_text(content := "text,score\n" + "fine,1\n" * 2100 + "one,too,many\n")
    Path("alias.csv").hardlink_to("posts.csv")
    Path("old.csv").write_text("kept")
    for out, prefix, cause in [
        ("alias.csv", "x", "input file"),
        ("old.csv", "", "--prefix"),
        ("old.csv", "x", "Line 2102"),
        ("out.pdf", "x", ".parquet"),
    ]:
        status, _, said = cli("predict", "posts.csv", model=deployed, out=out, prefix=prefix)
        assert status == 2 and cause in said
    assert Path("posts.csv").read_text() == content and Path("old.csv").read_text() == "kept"
    assert not list(Path().glob(".*partial*"))


def test_predict_memory_does_not_grow_with_the_file(deployed):
    def peak(rows):
        Path("posts.csv").write_text("text,note\n" + f"fine,{'x' * 500}\n" * rows)
        tracemalloc.start()
        predict("posts.csv", deployed, "out.csv", quiet=True)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(13_000) < 1.3 * peak(4200)
