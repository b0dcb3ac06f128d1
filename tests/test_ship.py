"""predict and export, on small models that are made here."""

import json
import os
import re
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from tiny_models import KINDS, TEXTS, make, piped
from transformers import AutoModel, pipeline

from hatedebias import InputError, debias, export, load, predict, run
from hatedebias.data.catalog import open_data
from hatedebias.data.demo import demo_posts
from hatedebias.data.tables import read_table
from hatedebias.models.pretrained import revision_of
from hatedebias.models.scorer import load_scorer
from hatedebias.shipping.onnx_folder import int8_columns
from hatedebias.training.method import ALIASES

QUICK = {"device": "cpu", "quiet": True, "epochs": 1}


def snippet(folder):
    return re.search(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.S)[1]


def python(code, *words, **options):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True, **options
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


@pytest.mark.parametrize("kind", ["softmax", "three", "single", "multi"])
@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert"])
def test_scores_are_the_pipelines_before_and_after_moving_the_threshold(architecture, kind):
    scorer = load_scorer(make("model", architecture, kind), device="cpu")
    scores = (resident := load("model")).score(TEXTS)
    assert scores.std() > 1e-3 and resident.truncated == 1 / len(TEXTS)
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
    "method, architecture, stock",
    [
        ("finetune", a, True)
        for a in ("roberta", "xlm-roberta", "distilbert", "electra", "modernbert", "deberta-v2")
    ]
    + [("clf", "bert", False), ("vanilla", "bert", False)],
)
def test_an_exported_run_gives_its_stored_scores(method, architecture, stock, small, cli):
    data = open_data("demo")
    data = type(data)("few", data.train[:200], {"test": data.held_out["test"][:60]}, data.groups)
    encoder = make("encoder", architecture, auto=AutoModel)
    result = run("a", method, **small | {"model": encoder, "data": data}, quiet=True)
    status, out, _ = cli("export", result.folder.name, "shipped")
    texts, card = data.held_out["test"].text.tolist(), Path("shipped/README.md").read_text()
    assert status == 0 and ("plain Transformers" in out) == stock != ("needs the hatedebias package" in card)
    np.testing.assert_allclose(load("shipped").score(texts), result.scores[-1], atol=1e-4)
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
    np.testing.assert_allclose(load("shipped").score(texts), result.scores[-1], atol=1e-4)
    assert "not empty" in cli("export", result.folder, "shipped")[2]
    assert result.folder.name in cli("export", "nothing", "other")[2]
    assert "Did you mean --format?" in cli("export", result.folder, "other", formt="onnx")[2]


def test_export_retrains_a_run_that_unset_its_methods_default(small, monkeypatch):
    monkeypatch.setitem(ALIASES, "top-layer", ("finetune", {"train_layers": 1}))
    result = run("a", "top-layer", **small, train_layers="none", quiet=True)
    next(Path("runs").rglob("weights.safetensors")).unlink()
    scores = load(export(result, "shipped")).score(open_data("demo").held_out["test"].text)
    np.testing.assert_allclose(scores, result.scores[-1], atol=1e-4)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_predict_keeps_rows_order_and_columns(suffix, deployed):
    table = demo_posts(2100, seed=2)[["age", "text"]].assign(id=[f"{i:05}" for i in range(2100)])
    table.loc[:3, "text"] = ["=HYPERLINK(1)", 'two\nlines, "quoted"', "None", ""]
    table.rename(columns={"text": " Text"}).to_csv("posts.csv", index=False, sep=";")
    done = predict("posts.csv", deployed, f"out.{suffix}", quiet=True)
    written, scores = read_table(f"out.{suffix}"), load(deployed).score(table.text)
    if suffix in ("csv", "tsv"):
        table.loc[0, "text"] = "'=HYPERLINK(1)"
    assert list(written) == ["age", " Text", "id", "score", "prediction"]
    assert written.iloc[:, :3].to_numpy().tolist() == table.to_numpy().tolist()
    np.testing.assert_allclose(written.score.astype(float), scores, atol=1e-6)
    assert (written.prediction == "1").tolist() == (scores >= 0.5).tolist() and done["rows"] == 2100
    assert (done["revision"], done["model_positive"]) == (revision_of(str(deployed)), ["abusive"])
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
    predict("out.jsonl", deployed, "again.csv")
    again = pd.read_csv("again.csv")
    assert again.deployed_score.tolist() == again.score.tolist() and "deployed_prediction" in again


def test_predict_loses_nothing_on_bad_input(deployed, cli):
    Path("posts.csv").write_text(content := "text,yscore\n" + "fine,1\n" * 2100 + "one,too,many\n")
    Path("alias.csv").hardlink_to("posts.csv")
    Path("old.csv").write_text("kept")
    for out, prefix, cause in [
        ("alias.csv", "x", "replace the input"),
        ("old.csv", "y", "--prefix"),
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


@pytest.mark.parametrize("kind", ["three", "jigsaw"])
def test_a_folder_is_exported_with_a_snippet_that_agrees(kind):
    source = make("model", kind=kind)
    Path(source, "README.md").write_text("FAIL, said its own card")
    folder = export(source, "shipped", model_positive="0")
    scorer, record = load(folder), json.loads((folder / "export.json").read_text())
    assert scorer.positive == [scorer.labels[0]] and record["revision"] == revision_of(source)
    assert (
        "FAIL" in (folder / "SOURCE.md").read_text() and "not checked" in (folder / "README.md").read_text()
    )
    exec(snippet(folder).replace("THIS_FOLDER", "shipped"), found := {})
    theirs = next(x["score"] for x in found["labels"] if x["label"] == scorer.positive[0])
    assert scorer.score("an example post") == pytest.approx([theirs], abs=1e-5)
    assert found["flagged"] == (theirs >= 0.5)


@pytest.mark.parametrize(
    "architecture, kind",
    [
        *(("bert", kind) for kind in KINDS),
        ("roberta", "softmax"),
        ("distilbert", "three"),
        ("gpt2", "softmax"),
        ("electra", "multi"),
    ],
)
def test_onnx_gives_its_sources_scores(architecture, kind):
    texts, source = [*TEXTS, "a [PAD] plan"], make("model", architecture, kind)
    expected = load(source).score(texts)
    int8 = architecture == "gpt2"  # tracing is slow, so one trace serves for int8 too
    scorer = load(export(source, "shipped", format="onnx", int8=int8))
    np.testing.assert_allclose(scorer.score(texts), expected, atol=0.05 if int8 else 1e-5)
    assert (b"MatMulIntegerToFloat" in Path("shipped/model.onnx").read_bytes()) == int8
    assert scorer.truncated == 1 / len(texts) and scorer.score([]).shape == (0,)
    exec(snippet("shipped").replace('"."', '"shipped"'), found := {})
    np.testing.assert_allclose([*map(found["score"], texts)], scorer.score(texts), atol=1e-5)
    if not int8:
        batch = found["tokenizer"].encode_batch(texts)
        padded = {"input_ids": [t.ids for t in batch], "attention_mask": [t.attention_mask for t in batch]}
        np.testing.assert_allclose(found["session"].run(["score"], padded)[0], expected, atol=1e-5)


def test_a_head_of_our_own_goes_to_onnx(small):
    result = run("a", "clf", **small, quiet=True)
    scores = load(export(result, "shipped", format="onnx")).score(open_data("demo").held_out["test"].text)
    np.testing.assert_allclose(scores, result.scores[-1], atol=1e-4)
    assert not list(Path("shipped").glob(".*"))


def test_int8_cannot_saturate_sixteen_bits():
    weight = np.random.default_rng(0).standard_t(3, (65, 400)).astype(np.float32)
    weight[:, 0], weight[:, 1] = 1, 0
    whole, scale = int8_columns(weight)
    pairs = np.pad(whole.astype(int), [(0, 1), (0, 0)]).reshape(-1, 2, 400)
    assert 255 * max(pairs.clip(0).sum(1).max(), -pairs.clip(None, 0).sum(1).min()) <= 32767
    assert (np.abs(whole * scale - weight) <= 0.501 * scale).all()


def test_int8_is_checked_and_serves_without_torch(deployed, cli):
    (posts := demo_posts(600, seed=8)).to_csv("posts.csv", index=False)
    status, out, _ = cli("export", deployed, "small", "--int8", format="onnx", check="posts.csv")
    check, card = (
        json.loads(Path("small/export.json").read_text())["check"],
        Path("small/README.md").read_text(),
    )
    scorer = load("small", threads=2)
    assert status == 0 and check["passed"] and "PASS" in out and "PASS" in card and "does not vary" in card
    assert check["changed"] == (scorer.flag(posts.text) != load(deployed).flag(posts.text)).mean() <= 0.02
    assert 0 < check["largest_change"] < 0.05 and not any(text in card for text in posts.text)
    np.testing.assert_allclose(
        scorer.score(posts.text)[:40], [scorer.score(t)[0] for t in posts.text[:40]], atol=1e-6
    )
    block = "import sys; sys.modules.update(dict.fromkeys({}))\n".format
    alone = python(block(["torch", "transformers", "hatedebias", "onnx"]) + snippet("small"), cwd="small")
    assert alone.stdout.strip() == str(scorer.flag("an example post")[0]), alone.stderr
    served = python(
        "import sys, hatedebias as h; h.load('small').flag('a'); h.predict('posts.csv', 'small', 'out.csv')\n"
        "print(h.audit('posts.csv', model='small', lexicon='common').metrics['revision'], "
        "{'torch', 'transformers'} & {*sys.modules})"
    )
    assert served.stdout.split() == [scorer.revision, "set()"], served.stderr


def test_a_check_without_labels_has_no_gate_and_a_failed_one_exits_1(deployed, cli, monkeypatch):
    posts = demo_posts(600, seed=8)
    (
        posts.to_csv("posts.csv", index=False),
        posts[["text"]].rename(columns={"text": "body"}).to_csv("bare.csv", index=False),
    )
    monkeypatch.setattr(
        "hatedebias.shipping.onnx_folder.int8_columns", lambda w: (0 * int8_columns(w)[0], int8_columns(w)[1])
    )
    status, out, _ = cli("export", deployed, "bare", "--int8", format="onnx", check="bare.csv", text="body")
    assert status == 0 and "no labels" in out and "over 2%" in out
    status, out, _ = cli("export", deployed, "ruined", "--int8", format="onnx", check="posts.csv")
    assert status == 1 and "FAIL" in out and "FAIL" in Path("ruined/README.md").read_text()


def test_export_and_onnx_refuse_with_the_cause(deployed, cli, monkeypatch):
    onnx = export(deployed, "onnx", format="onnx")
    demo_posts(50).to_csv("posts.csv", index=False)
    for source, words, cause in [
        (deployed, ["--int8"], "--format onnx"),
        (deployed, ["--formt", "onnx"], "Did you mean --format?"),
        (deployed, ["--check", "posts.csv", "--label", "truth"], "truth"),
        (deployed, ["--check", "absent.csv"], "absent.csv"),
        (onnx, [], "is an ONNX export"),
    ]:
        status, _, said = cli("export", source, "out", *words)
        assert status == 2 and cause in said and not Path("out").exists()
    assert load(onnx, "1").positive == ["abusive"] and load(onnx, max_length=5).max_length == 5
    for options in ({"model_positive": "harmless"}, {"max_length": 9999}, {"precision": "bfloat16"}):
        with pytest.raises(InputError):
            load(onnx, **options)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for work in (lambda: load(onnx), lambda: export(deployed, "out", format="onnx")):
        with pytest.raises(InputError, match=r"pip install '\.\[onnx\]'"):
            work()


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_a_full_disk_is_one_line_and_a_kill_leaves_nothing_after_a_rerun(deployed, cli):
    import resource

    onnx = export(deployed, "onnx", format="onnx")
    demo_posts(2100).to_csv("posts.csv", index=False)
    Path("out").mkdir()
    commands = [
        ["export", deployed, "out/model", "--quiet", "--format", form] for form in ("transformers", "onnx")
    ]
    commands += [
        ["predict", "posts.csv", "--quiet", "--model", onnx, "--out", f"out/x.{s}"]
        for s in ("xlsx", "csv", "parquet")
    ]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        outcomes = [cli(*words) for words in commands]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for status, _, said in outcomes:
        assert status == 3 and "Could not write" in said and said.count("\n") == 1
    assert not list(Path("out").iterdir())
    killed = python(
        "import os, sys, hatedebias as h; score = h.TextScorer.score\n"
        "h.TextScorer.score = lambda s, t: score(s, t) if not s._seen else os.kill(os.getpid(), 9)\n"
        "h.predict('posts.csv', 'onnx', 'out/x.xlsx')"
    )
    assert killed.returncode == -signal.SIGKILL and list(Path("out").rglob("openpyxl*"))
    predict("posts.csv", onnx, "out/x.xlsx")
    assert list(Path("out").iterdir()) == [Path("out/x.xlsx")]
