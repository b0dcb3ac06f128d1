"""A patch in use: `load`, `predict`, `audit`, `sample` and `export`."""

import json
import multiprocessing
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models
from scipy.special import expit, logit

import hatedebias
from hatedebias import InputError
from hatedebias.auditing.classifiers import Trained
from hatedebias.data.demo import demo_posts
from hatedebias.models import serving
from hatedebias.models.patch import (
    Deployed,
    Linear,
    Patch,
    PatchFolder,
    Scale,
    SentenceEncoder,
    hashed_terms,
    save_patch,
)
from hatedebias.models.pretrained import revision_of
from hatedebias.models.scorer import load_scorer
from hatedebias.shipping import predict as predicting

STORED = Path(__file__).parent / "stored/patch_format_1"
TEXTS = ["my wife", "my garden", "my bicycle"]
OFFLINE = {"lexicon": "none", "quiet": True}
CHANCES = Scale(0.7)


def write_patch(folder="fixed/model", scale=CHANCES, shift=2.0, linear=None, **more):
    "A patch that takes `shift` from the log-odds of a post that mentions a wife."
    patch = Patch(linear or Linear(1.0), [(hashed_terms(["wife"]), shift)])
    save_patch(PatchFolder(patch, scale, record={"format": 5, "attributes": []}, **more), Path(folder))
    return folder


def expected(texts, scores, threshold=0.7):
    wife = np.array(["wife" in text for text in texts])
    return expit(logit(np.asarray(scores, float)) - logit(threshold) - 2 * wife)


@pytest.fixture(scope="module")
def posts():
    "The deployed model flags from 0.7, and adds 2 to the log-odds of a post that mentions a wife."
    table, random = demo_posts(1500)[["text", "label"]], np.random.default_rng(0)
    wife = table.index % 4 == 0
    table.loc[wife, "text"] += " my wife"
    margin = random.normal(4 * table.label - 2, 1) + 2 * wife
    return table.assign(score=expit(margin + logit(0.7)).round(4))


@pytest.fixture
def prod():
    "A small network, and a patch that names it."
    tiny_models.make(Path("prod"))
    named = Deployed(str(Path("prod").absolute()), revision_of("prod"), ["toxic"], 16)
    write_patch(deployed=named)
    return hatedebias.load("prod", max_length=16)


def test_a_stored_patch_scores_as_it_did():
    rows = pd.read_csv(STORED / "expected.csv", keep_default_na=False)
    scores = hatedebias.load(STORED / "model").score(rows.text, deployed=rows.deployed)
    np.testing.assert_allclose(scores, rows.score, atol=1e-6)


@pytest.mark.parametrize(
    "deployed",
    [
        [0.9, 0.8, 0.1],
        np.float32([0.9, 0.8, 0.1]),
        pd.Series([0.9, 0.8, 0.1], index=[2, 0, 1]),
        ["0,9", "80%", " .1"],
    ],
)
def test_deployed_scores_go_by_position(deployed):
    scores = hatedebias.load(write_patch()).score(TEXTS, deployed=deployed)
    np.testing.assert_allclose(scores, expected(TEXTS, [0.9, 0.8, 0.1]), atol=1e-6)


def test_one_text_no_text_and_a_threshold():
    scorer, done = hatedebias.load(write_patch()), []
    assert scorer.flag("my garden", deployed=0.7).tolist() == [True]
    assert scorer.flag("my garden", deployed=0.6999).tolist() == [False]
    assert scorer.score([], deployed=[]).shape == scorer.score([]).shape == (0,)
    scorer.score(TEXTS, lambda share, _: done.append(share), deployed=[0, 1, 0.5])
    assert done == [1]
    assert not hatedebias.load("fixed/model", threshold=0.6).flag("my garden", deployed=0.75)


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA, "", "timeout", -1, 999, np.inf])
@pytest.mark.parametrize(("scale", "others"), [(CHANCES, [1.0, 0.2]), (Scale(70, 25), [90, 20])])
def test_a_missing_score_is_never_harmless(missing, scale, others):
    scorer = hatedebias.load(write_patch(scale=scale))
    assert np.isnan(scorer.score(TEXTS, deployed=[*others, missing])).tolist() == [False, False, True]
    assert np.isnan(scorer.score("my garden", deployed=[missing])).all()
    with pytest.raises(InputError, match=r"no score for 1 of these texts, first for texts\[2\]"):
        scorer.flag(TEXTS, deployed=[*others, missing])


@pytest.mark.parametrize(
    ("deployed", "said"),
    [
        (None, "deployed= in Python, or --score"),
        ([0.5], "3 texts and 1 deployed"),
        (0.5, "3 texts and 1 deployed"),
        (np.ones((3, 2)), "one score for each text"),
        (TEXTS, "must be a number"),
        (np.array([True, False, True]), "must be a number"),
        ([85, 12, 40], "fitted to scores from 0 to 1"),
        ([-2.3, 0.5, 1.7], "fitted to scores from 0 to 1"),
    ],
)
def test_other_deployed_scores_are_refused(deployed, said):
    with pytest.raises(InputError, match=said):
        hatedebias.load(write_patch()).score(TEXTS, deployed=deployed)


def test_a_patch_loads_its_model_once_and_only_when_it_must(prod, monkeypatch):
    loads, load_torch = [], serving._load_torch
    monkeypatch.setattr(serving, "_load_torch", lambda options: loads.append(1) or load_torch(options))
    scorer, texts = hatedebias.load("fixed/model"), [*TEXTS, "soggy turnip " * 30]
    scorer.score(TEXTS, deployed=[0.5] * 3)
    assert not loads
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(scorer.score, [texts] * 4):
            np.testing.assert_allclose(scores, expected(texts, prod.score(texts)), atol=1e-5)
    assert len(loads) == 1 and scorer.truncated > 0
    with pytest.raises(InputError, match="not a patch"):
        prod.flag(TEXTS, deployed=[0.5] * 3)
    with pytest.raises(InputError, match="is a patch"):
        load_scorer("fixed/model")


def test_a_model_that_changed_or_went_is_not_used(prod):
    Path("prod/notes.txt").write_text("retrained")
    with pytest.raises(InputError, match=r"has changed.*deployed=.*--score"):
        hatedebias.load("fixed/model").score(TEXTS)
    Path("prod").rename("elsewhere")
    scorer = hatedebias.load("fixed/model")
    with pytest.raises(InputError, match=r"is gone.*deployed=.*--score"):
        scorer.score(TEXTS)
    assert scorer.flag("my garden", deployed=0.9)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_patch_with_an_encoder_is_served_forked_and_exported():
    tiny_models.make(Path("encoder"))
    write_patch(linear=Linear(1.0, embedding=np.linspace(-1, 1, 32)), encoder=SentenceEncoder("encoder"))
    scorer, context = hatedebias.load("fixed/model"), multiprocessing.get_context("fork")
    scores, queue = scorer.score(TEXTS, deployed=[0.7] * 3), context.Queue()
    assert scores[1] != scores[2]
    child = context.Process(target=lambda: queue.put(scorer.score(TEXTS, deployed=[0.7] * 3)), daemon=True)
    child.start()
    np.testing.assert_allclose(queue.get(timeout=60), scores, atol=1e-6)
    child.join()
    shipped = hatedebias.load(hatedebias.export("fixed/model", "shipped", quiet=True))
    np.testing.assert_allclose(shipped.score(TEXTS, deployed=[0.7] * 3), scores, atol=1e-6)
    Path("fixed/model/encoder/notes.txt").write_text("changed")
    assert revision_of("fixed/model") != scorer.revision


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_predict_keeps_the_logs_own_columns_and_leaves_failed_rows_blank(cli, monkeypatch, suffix):
    monkeypatch.setattr(predicting, "CHUNK_ROWS", 2)
    Path("log.csv").write_text(
        "text;score;prediction\nmy wife;0,9;1\nmy garden;0,8;1\na;timeout;\nb;-1;\n;;\nc;;\nd;0,1;0\n"
    )
    status, said, _ = cli("predict", "log.csv", model=write_patch(), out=f"out.{suffix}")
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}
    out = read.get(suffix, lambda file: pd.read_json(file, lines=True))(f"out.{suffix}")
    out = out[out.text.fillna("") != ""]
    assert status == 0 and "kept as deployed_score" in said and "no deployed score" in said
    assert list(out) == ["text", "deployed_score", "deployed_prediction", "score", "prediction"]
    assert out.deployed_score.tolist()[:3] == ["0,9", "0,8", "timeout"]
    np.testing.assert_allclose(out.score, expected(out.text, [0.9, 0.8, np.nan, np.nan, np.nan, 0.1]))
    assert out.prediction.fillna(-1).tolist() == [0, 1, -1, -1, -1, 0]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_predict_keeps_scores_with_their_rows_past_empty_ones(suffix):
    rows = [[1, "my wife", 0.9], [2, None, None], [None] * 3, [3, "my garden", 0.8]]
    log = pd.DataFrame(rows, columns=["id", "text", "score"])
    (log.to_csv if suffix == "csv" else log.to_excel)(f"log.{suffix}", index=False)
    hatedebias.predict(f"log.{suffix}", write_patch(), "out.csv", quiet=True)
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out.score, expected(out.text.fillna(""), [0.9, np.nan, 0.8]))


def test_predict_does_not_patch_its_own_output(posts):
    first = hatedebias.predict(posts, write_patch(), "once.csv", quiet=True)
    with pytest.raises(InputError, match="could be deployed_score or score"):
        hatedebias.predict("once.csv", "fixed/model", "twice.csv")
    again = hatedebias.predict("once.csv", "fixed/model", "twice.csv", score="deployed_score", quiet=True)
    assert first["flagged"] == again["flagged"] and again["renamed"]["score"] == "log_score"
    hatedebias.predict(posts, "fixed/model", "apart.csv", prefix="new_", quiet=True)
    assert list(pd.read_csv("apart.csv")) == [*posts, "new_score", "new_prediction"]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"hate": [0.9, 0.1, 0.2], "violence": [0.3, 0.8, 0.1]}, {"score": "hate,violence"}),
        (
            {"vendor": [{"toxicity": {"value": x}} for x in (0.9, 0.8, 0.2)]},
            {"score": "vendor.toxicity.value"},
        ),
        ({"p": ["90%", "80%", "20%"], "score": [5, 3, 1]}, {"score": "p"}),
        ({"score": [{"a": x, "b": 0.99} for x in (0.9, 0.8, 0.2)]}, {"model_positive": "a"}),
        ({"score": [0.9, 0.8, 0.8], "prediction": ["toxic", "toxic", "neutral"]}, {}),
        ({"score": [0.9, 0.8, 0.8], "label": ["toxic", "toxic", "neutral"]}, {"label": "none"}),
    ],
)
def test_predict_and_audit_read_the_column_alike(monkeypatch, columns, options):
    monkeypatch.setattr(predicting, "CHUNK_ROWS", 1)
    pd.DataFrame({"text": TEXTS, **columns}).to_json("log.jsonl", orient="records", lines=True)
    hatedebias.predict("log.jsonl", write_patch(), "out.csv", quiet=True, **options)
    audited = hatedebias.audit("log.jsonl", model="fixed/model", **options, **OFFLINE)
    for scores in (pd.read_csv("out.csv").score, audited.predictions.score):
        np.testing.assert_allclose(scores, expected(TEXTS, [0.9, 0.8, 0.2]))


def test_predict_never_takes_true_labels_for_the_classifiers():
    queue = pd.DataFrame({"text": TEXTS, "score": [0.9, 0.8, 0.8], "label": ["toxic", "toxic", "neutral"]})
    with pytest.raises(InputError, match="--label label"):
        hatedebias.predict(queue, write_patch(), "out.csv")
    hatedebias.predict(queue, "fixed/model", "out.csv", label="label")
    np.testing.assert_allclose(pd.read_csv("out.csv").score, expected(TEXTS, queue.score))


@pytest.mark.parametrize("command", ["predict", "audit"])
@pytest.mark.parametrize(
    ("scale", "column", "said"),
    [
        (CHANCES, {"p": [0.9, 0.8, 0.2]}, "Name their column with --score"),
        (CHANCES, {"score": [90, 80.5, 20]}, "fitted to scores from 0 to 1"),
        (Scale(70, 25), {"score": [0.9, 0.8, 0.2]}, "these run from 0.2 to 0.9"),
        (Scale(0, 3), {"score": [90, 80, 20]}, "these run from 20 to 90"),
    ],
)
def test_a_file_without_the_right_scores_is_refused(cli, command, scale, column, said):
    pd.DataFrame({"text": TEXTS, **column}).to_csv("log.csv", index=False)
    status, _, error = cli(command, "log.csv", model=write_patch(scale=scale), out="out.csv")
    assert status == 2 and said in error and not Path("out.csv").exists()


def test_a_patch_that_names_its_model_needs_no_column(cli, prod, posts):
    posts[:200].to_csv("log.csv", index=False)
    assert cli("predict", "log.csv", model="fixed/model", out="out.csv")[0] == 0
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out.score, expected(out.text, prod.score(out.text)), atol=1e-5)
    assert out.deployed_score.tolist() == posts.score[:200].tolist()
    result = hatedebias.audit("log.csv", model="fixed/model", against="prod", **OFFLINE)
    old = result.figures.against.old
    assert old.threshold == 0.7 and old.truncated > 0
    mentions = posts[:200].assign(text=posts.text + " women")
    assert hatedebias.audit(
        mentions, model="fixed/model", score="score", probes=True, **OFFLINE
    ).figures.probes.swaps
    for command in ("predict", "audit"):
        status, _, error = cli(command, "log.csv", model="prod", score="score", out="other.csv")
        assert status == 2 and "a patch" in error


def test_a_patch_is_gated_against_the_scores_that_it_corrects(posts):
    options = {"model": write_patch(), "score": "score", "against": "score", "tolerance": 0.1, **OFFLINE}
    result = hatedebias.audit(posts, **options)
    np.testing.assert_allclose(result.predictions.score, expected(posts.text, posts.score), atol=1e-5)
    fpr = result.figures.against.overall.tests["fpr"]
    assert (
        fpr.before == pytest.approx((posts.score[posts.label == 0] >= 0.7).mean()) and fpr.after < fpr.before
    )
    assert result.passed and result.metrics["columns"] == {"score": "score"}
    deployed = dict(zip(posts.text, posts.score))
    for more, threshold in [
        ({"threshold": 0.4}, 0.7),
        ({"against_threshold": 0.6}, 0.6),
        ({"against": "copy"}, 0.7),
        ({"against": lambda texts: [deployed[text] for text in texts]}, 0.7),
        ({"against": write_patch("june/model", shift=1.0)}, 0.5),
        ({"model": None, "threshold": 0.7, "against": "june/model"}, 0.5),
    ]:
        against = hatedebias.audit(posts.assign(copy=posts.score)[:200], **options | more).figures.against
        assert against.old.threshold == threshold


def test_an_audit_leaves_out_rows_with_no_score_and_those_that_were_fitted_on(posts, capsys):
    log = posts.assign(score=posts.score.mask(posts.index >= 1490, -1))
    result = hatedebias.audit(log, model=write_patch(), **OFFLINE)
    assert result.metrics["rows_left_out"] == {"no score": 10}
    assert "state.json is not beside it" in capsys.readouterr().err
    Path("fixed/replay.parquet").touch()
    state = {"format": 5, "trained": Trained().adding(posts.text[:100]).record()}
    Path("fixed/state.json").write_text(json.dumps(state))
    for model in ("fixed/model", hatedebias.export("fixed/model", "shipped", quiet=True)):
        assert hatedebias.audit(log, model=model, **OFFLINE).predictions.id.min() >= 100


def test_probes_need_the_deployed_model(cli, posts):
    posts.to_csv("log.csv", index=False)
    write_patch()
    for words in (["log.csv", "--probes"], []):
        status, _, error = cli("audit", *words, model="fixed/model")
        assert status == 2 and "cannot run itself. Probes are new sentences" in error


def test_sample_takes_a_patch_and_its_command_runs(cli, posts):
    posts.drop(columns="label").to_csv("log.csv", index=False)
    drawn = hatedebias.sample("log.csv", model=write_patch(), score="score", size=300, out="a.csv", **OFFLINE)
    rows = pd.read_csv("a.csv")
    np.testing.assert_allclose(rows.score, expected(rows.text, rows.deployed_score), atol=1e-5)
    rows.assign(label=rows.text.map(dict(zip(posts.text, posts.label)))).to_csv("a.csv", index=False)
    assert cli(*shlex.split(drawn.command)[1:])[0] == 0


def test_an_export_holds_the_threshold_and_is_checked(cli, posts, tmp_path):
    posts.assign(score=posts.score.mask(posts.index < 5)).rename(columns={"score": "p"}).to_csv("log.csv")
    flags = {"threshold": 0.8, "check": "log.csv", "score": "p", "lexicon": "none"}
    status, said, _ = cli("export", tmp_path / write_patch(), "shipped", **flags)
    assert status == 0 and "PASS" in said and "no score: 5" in said
    source, shipped = hatedebias.load("fixed/model", threshold=0.8), hatedebias.load("shipped")
    flagged = shipped.flag(posts.text, deployed=posts.score)
    assert (flagged == source.flag(posts.text, deployed=posts.score)).all()
    assert flagged.sum() < (source.score(posts.text, deployed=posts.score) >= 0.5).sum()
    card, found = Path("shipped/README.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1].replace("THIS_FOLDER", "shipped"), found)
    assert len(found["flagged"]) == 1 and str(tmp_path) not in card and "scores at 0.8 or more" in card
    status, _, error = cli("export", "fixed/model", "served", format="onnx")
    assert status == 2 and "no ONNX form" in error and not Path("served").exists()


@pytest.mark.parametrize("damage", ["patch.json", "patch.safetensors"])
def test_a_damaged_patch_is_named(damage):
    shutil.copytree(STORED / "model", "patch")
    Path("patch", damage).write_text("{")
    with pytest.raises(InputError, match="Could not load the model 'patch'"):
        hatedebias.load("patch")
