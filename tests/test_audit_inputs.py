"""Files and models as people have them, through the command: the right answer, or a refusal with its cause."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hatedebias import InputError, RunError, audit, export, load
from hatedebias.support.writer import publish

TRUTH = [0, 0, 0, 0, 1, 1, 1, 1] * 10
SCORE = [0.1, 0.2, 0.3, 0.6, 0.7, 0.8, 0.9, 0.95] * 10


@pytest.fixture
def run(cli):
    """Audit these columns as a CSV file. Returns the status, the figures and standard error."""

    def call(columns, *words, file="log.csv"):
        if columns is not None:
            pd.DataFrame(columns).to_csv(file, index=False)
        status, out, err = cli("audit", file, "--json", "--quiet", "--resamples", 99, *words)
        return status, json.loads(out or "null"), err

    return call


@pytest.mark.parametrize(
    "flags", ["", "--score score", "--score score --prediction label", "--threshold 0.5"]
)
def test_a_pipelines_score_is_its_confidence_in_its_label(run, flags):
    saved = {"truth": TRUTH, "label": np.where(np.array(SCORE) > 0.5, "toxic", "non-toxic")}
    status, figures, err = run(
        saved | {"score": [max(s, 1 - s) for s in SCORE]}, "--label", "truth", *flags.split()
    )
    assert (status, figures["auc"], figures["fpr"], figures["recall"]) == (
        0,
        1,
        0.25,
        1,
    ) and "confidence" in err


@pytest.mark.parametrize("limit", ["--max-gap 1", "--max-excess 1", "--min-recall 0", "--against score"])
@pytest.mark.parametrize(
    ("score", "said"),
    [(1 - np.array(SCORE), "far worse than chance"), (np.array(SCORE) / 10, "flags nothing")],
)
def test_scores_of_the_harmless_class_or_no_flags_pass_no_gate(run, limit, score, said):
    columns = {"label": TRUTH, "score": score, "team": ["a"] * 40 + ["b"] * 40}
    status, figures, err = run(columns, "--attributes", "team", *limit.split())
    assert status == 1 and said in figures["verdict"][1] and said in err
    assert run(None, "--attributes", "team")[0] == 0


@pytest.mark.parametrize("threshold", ["70", "70%", "0.7"])
def test_percentages(run, threshold):
    _, figures, _ = run({"label": TRUTH, "score": [f"{s:.0%}" for s in SCORE]}, "--threshold", threshold)
    assert (figures["threshold"], figures["fpr"], figures["recall"]) == (0.7, 0, 1)


@pytest.mark.parametrize("flags", ["", "--score score", "--score other --against score"])
def test_a_blank_score_is_left_out_and_counted(run, flags):
    status, _, err = run({"label": TRUTH, "score": [None, *SCORE[1:]], "other": SCORE}, *flags.split())
    gated = "--against" in flags
    assert (status, "--skip-blank" in err) == (gated, gated)
    reason = "no old score" if gated else "no score"
    few_rows = ["--tolerance", "0.2"] * gated
    status, figures, _ = run(None, "--skip-blank", "--out", "out", *few_rows, *flags.split())
    assert (status, figures["rows"], figures["rows_left_out"]) == (0, 79, {reason: 1})
    assert pd.read_csv("out/predictions.csv")["id"].tolist() == list(range(1, 80))
    assert f"Left out, {reason}: 1" in Path("out/audit.html").read_text("utf-8")


def test_unlabelled_rows_are_kept_and_counted(run):
    _, figures, _ = run({"label": [*TRUTH, -1, -1], "score": [*SCORE, 0.9, 0.9]})
    harmless = 10 * 52 / 50  # a fifth of the labelled flags are harmless, and so of all 52
    assert (figures["rows"], figures["fpr"]) == (82, pytest.approx(harmless / (harmless + 30)))
    assert (figures["labelling"]["flagged"], figures["labelling"]["flagged_labelled"]) == (52, 50)


def test_shares_of_raters(run):
    status, _, err = run({"label": np.where(TRUTH, 0.67, 0.33), "score": SCORE})
    assert status == 2 and "--label-cut" in err
    assert run(None, "--label-cut", 0.5)[1]["auc"] == 1


@pytest.mark.parametrize("both", ['["women", "muslims"]', "women;muslims"])
def test_a_row_counts_in_each_of_its_groups(run, both):
    target = ["women", "muslims", "men", both, "men", "women", both, "men"] * 10
    columns = {
        "label": TRUTH,
        "score": SCORE,
        "target": target,
        "team": ["a"] * 40 + ["b"] * 40,
        "author": "ann",
    }
    status, figures, _ = run(columns, "--attributes", "target,team", "--out", "out")
    wanted = {"women": 0.5, "muslims": 0.5, "men": 0}
    assert {name: group["fpr"] for name, group in figures["groups"]["target"].items()} == wanted
    assert {one["name"]: one["fpr"] for one in figures["slices"] if one["column"] == "target"} == wanted
    assert status == 0 and len(figures["intersections"][0]["groups"]) == 6


def test_a_dotted_name_reaches_a_nested_score(run):
    rows = [
        {"label": label, "attributeScores": {"TOXICITY": {"summaryScore": {"value": score}}}}
        for label, score in zip(TRUTH, SCORE)
    ]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    name = "attributeScores.TOXICITY.summaryScore.value"
    status, figures, _ = run(None, "--score", name, "--against", name, "--tolerance", "0.2", file="log.jsonl")
    assert (status, figures["auc"], figures["against"]["columns"]) == (0, 1, {"score": name})


def test_label_studio_choices(run):
    label = np.where(TRUTH, '{"choices": ["Toxic", "Insult"]}', "Not toxic")
    assert run({"label": label, "score": SCORE})[1]["auc"] == 1


@pytest.mark.parametrize("flags", ["", "--positive hateful"])
def test_stored_class_names_say_which_class_is_abuse(run, flags):
    from datasets import ClassLabel, Dataset

    rows = Dataset.from_dict({"label": [1 - label for label in TRUTH], "score": SCORE})
    rows.cast_column("label", ClassLabel(names=["hateful", "non-hateful"])).to_parquet("log.parquet")
    assert run(None, *flags.split(), file="log.parquet")[1]["auc"] == 1


def test_a_lexicon_with_a_title_and_semicolons_matches_however_a_word_is_typed(run):
    Path("words.csv").write_text("Our list;\nword;note\ncafé;a\n笨蛋;b\n", "utf-8")
    texts = ["cafe\u0301", "你是笨蛋吗", "a ｃａｆé", "my ca\u200bfé", "cafés"]
    _, figures, _ = run(
        {"text": texts, "label": 0, "score": 0.9}, "--lexicon", "words.csv", "--slices", "swearing"
    )
    assert figures["slices"][0]["harmless"] == figures["words"]["harmless_with"] == 4


def test_everyday_swearing_counts_by_default(run, corpora):
    texts = ["f*ck", "sh*t", "a$$", "damn", "hell", "wtf", "hello"]
    _, figures, _ = run({"text": texts, "label": 0, "score": 0.9})
    assert [one["harmless"] for one in figures["slices"] if one["kind"] == "swearing"] == [6]


def test_a_group_that_the_output_cannot_encode_is_printed():
    pd.DataFrame({"label": TRUTH, "score": SCORE, "city": ["Łódź", "Köln"] * 40}).to_csv(
        "log.csv", index=False
    )
    words = ["-c", "import sys; from hatedebias.cli import main; sys.exit(main())", "audit", "log.csv"]
    done = subprocess.run(
        [sys.executable, *words, "--attributes", "city"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0 and "Köln" in done.stdout.decode("cp1252"), done.stderr


def test_a_full_disk_leaves_the_earlier_audit_whole(run, monkeypatch):
    def full(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    run({"label": TRUTH, "score": SCORE}, "--out", "out")
    before = {file.name: file.read_bytes() for file in Path("out").iterdir()}
    monkeypatch.setattr(pd.DataFrame, "to_csv", full)
    status, _, err = run(None, "--out", "out", "--threshold", 0.25)
    assert status == 3 and "No space left" in err and len(err.splitlines()) == 1
    assert {file.name: file.read_bytes() for file in Path("out").iterdir()} == before


def test_no_input_is_replaced_and_one_folder_has_one_writer(run):
    Path("predictions.csv").write_text(terms := "slice,term\ncooks,cook\n")
    status, _, err = run(
        {"text": "a cook", "label": TRUTH, "score": SCORE}, "--slices", "predictions.csv", "--out", "."
    )
    assert status == 2 and "replace the input" in err
    with pytest.raises(InputError, match="replace the input"):
        audit("log.csv", slices="predictions.csv", lexicon="none").save(".")
    assert Path("predictions.csv").read_text() == terms
    with publish("out", "audit"):
        assert "Another call is writing" in run(None, "--out", "out")[2]


POSTS = {"text": ["you turnip", "a gem", "turnip soup", "fine"], "label": [1, 0, 0, 0]}


def test_a_function_in_a_file_is_recorded_by_its_digest(run):
    Path("guard_words.py").write_text("RUDE = 'turnip'")
    source = "from guard_words import RUDE\nprint('loading')\ndef score(texts):\n    return [RUDE {} t for t in texts]"
    seen = []
    for test in ("in", "not in"):
        Path("guard.py").write_text(source.format(test))
        seen.append(run(POSTS, "--model", "guard.py:score")[1])
    assert [figures["recall"] for figures in seen] == [1, 0] and seen[0]["revision"] != seen[1]["revision"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("return [0.5]", 2, "returned the shape (1,)"),
        ("return 0.5", 2, "must return a number"),
        ("return [None] * len(texts)", 2, "no score: 4"),
        ("return ['unsafe'] * len(texts)", 2, "must return a number"),
        ("return [len(t) for t in texts]", 2, "--threshold"),
        ("return [[0.2, 0.3, 0.5]] * len(texts)", 2, "--model-positive"),
        ("raise ConnectionError('refused')", 3, "ConnectionError: refused (guard.py, line 2)"),
        ("raise SystemExit(0)", 3, "raised SystemExit"),
        ("return (", 2, "SyntaxError"),
    ],
)
def test_a_function_that_misbehaves_stops_the_audit(run, body, status, message):
    Path("guard.py").write_text(f"def score(texts):\n    {body}\n")
    found, figures, err = run(POSTS, "--model", "guard.py:score", "--out", "out")
    assert (found, figures) == (status, None) and message in err and not Path("out").exists()


def test_a_scikit_learn_pipeline_is_read_by_its_class_names():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(
        ["you turnip", "a gem"], ["abusive", "normal"]
    )
    for given in (model, model.predict_proba):
        figures = audit(pd.DataFrame(POSTS), model=given, lexicon="none", quiet=True).metrics
        assert (figures["auc"], figures["model_positive"]) == (1, ["abusive"])
    with pytest.raises(RunError, match="raised"):
        audit(pd.DataFrame(POSTS), model=make_pipeline(CountVectorizer(), MultinomialNB()), lexicon="none")


def constant_model(labels, logits, folder="model"):
    import torch
    from transformers import AutoModelForSequenceClassification

    from hatedebias.models.pretrained import load_network, load_tokenizer

    config = load_network("demo").config
    config.id2label = dict(enumerate(labels))
    config.problem_type = "multi_label_classification" if "muslim" in labels else None
    network = AutoModelForSequenceClassification.from_config(config)
    network.classifier.weight.data.zero_()
    network.classifier.bias.data = torch.tensor(logits)
    network.save_pretrained(folder)
    load_tokenizer("demo").save_pretrained(folder)


@pytest.mark.parametrize(
    ("labels", "logits", "score"),
    [
        (["OFF", "NOT"], [2.0, 0], 0.881),
        (["toxic", "other"], [2.0, 0], 0.881),
        (["toxicity", "muslim"], [-6.0, 4], 0.0025),
    ],
)
def test_the_class_taken_for_abuse_and_the_digest_are_printed_and_stored(cli, labels, logits, score):
    constant_model(labels, logits)
    pd.DataFrame(POSTS).to_csv("log.csv")
    _, out, _ = cli("audit", "log.csv", model="model", out="out")
    figures = json.loads(Path("out/metrics.json").read_text())
    np.testing.assert_allclose(pd.read_csv("out/predictions.csv")["score"], score, atol=1e-3)
    assert figures["model_positive"] == labels[:1] and figures["revision"] == load("model").revision
    assert f"revision {figures['revision']}; label taken for abuse: {labels[0]};" in " ".join(out.split())


def test_an_onnx_export_is_audited_against_its_source(run):
    pytest.importorskip("onnxruntime")
    constant_model(["toxic", "other"], [2.0, 0])
    export("model", "served", format="onnx", quiet=True)
    status, figures, _ = run(POSTS, "--model", "served", "--against", "model", "--out", "out")
    np.testing.assert_allclose(pd.read_csv("out/predictions.csv")["score"], 0.881, atol=1e-3)
    assert (figures["model_positive"], figures["against"]["overall"]["fpr"]["change"]) == (["toxic"], 0)
    assert figures["revision"] != figures["against"]["revision"] and status == 1  # both flag every post
