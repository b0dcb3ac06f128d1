"""The audit, from a file to its verdict, exit status and page."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hatedebias import InputError
from hatedebias.auditing.audit import audit
from hatedebias.data.demo import demo_posts
from hatedebias.evaluation.breakdown import breakdown, decide
from hatedebias.evaluation.estimates import evidence_of


@pytest.fixture(scope="module")
def posts():
    table, rng = demo_posts(1200), np.random.default_rng(0)
    score = 0.3 * table.label + 0.15 * (table.age == "younger") + 0.5 * rng.random(len(table))
    return table.assign(score=score, region=rng.choice(["north", "south", "east", None], len(table)))


@pytest.fixture
def file(posts):
    posts.to_csv("posts.csv", index=False)
    return "posts.csv"


def decisions(label, prediction, team, **options):
    return audit(
        pd.DataFrame({"label": label, "prediction": prediction, "team": team}), attributes="team", **options
    )


def test_rates_agree_with_fairlearn(posts):
    from fairlearn.metrics import MetricFrame, false_negative_rate, false_positive_rate

    ours = audit(posts, attributes="age,region", lexicon="none").groups().set_index(["attribute", "group"])
    for names in (["age"], ["region"], ["age", "region"]):
        known = posts.dropna(subset=names)
        theirs = MetricFrame(
            metrics={"fpr": false_positive_rate, "fnr": false_negative_rate},
            y_true=known.label,
            y_pred=(known.score >= 0.5).astype(int),
            sensitive_features=known[names].agg(" × ".join, axis=1),
        ).by_group
        np.testing.assert_allclose(
            ours.xs(" × ".join(names)).loc[theirs.index, ["fpr", "fnr"]], theirs, atol=1e-12
        )


def test_an_undefined_gap_is_said_to_be_so_and_fails_a_limit():
    result = decisions([0, 0, 1, 1, 1], [1, 0, 1, 1, 1], list("AAABB"), max_gap=1, out="out")
    assert [g["fpr"] for g in result.metrics["attributes"]["team"]["groups"]] == [0.5, None]
    assert result.metrics["fped"] == {"team": None} and not result.passed
    assert "gap is undefined, as there is no harmless row for B" in str(result)


def test_unknown_groups_are_left_out_and_counted():
    result = decisions([0] * 6, [1, 0, 0, 0, 1, 1], ["A", "A", "B", "B", "unknown", ""])
    assert (result.metrics["fped"], result.metrics["left_out"]) == ({"team": 0.5}, {"team": 2})
    assert "Rows left out, group unknown: 2" in str(result)


def test_identical_groups_show_no_gap():
    result = decisions([0, 0, 0, 1] * 100, [1, 0, 0, 1] * 100, ["A"] * 200 + ["B"] * 200)
    assert result.metrics["verdict"][1].startswith("No gap between groups exceeds chance.")
    assert (result.groups().fpr_gap_low < 0).all() and (result.groups().fpr_gap_high > 0).all()


def test_a_tiny_group_does_not_hide_a_gap_between_large_ones():
    flagged = np.r_[np.arange(2000) < 400, np.arange(2000) < 200, [False] * 3]
    result = decisions(0, flagged, ["A"] * 2000 + ["B"] * 2000 + ["C"] * 3)
    assert "group “A”, 20.0% are flagged, against 10.0%" in result.metrics["verdict"][1]
    assert any("Tiny groups in team" in warning for warning in result.metrics["warnings"])


def test_a_gap_only_at_an_intersection_is_in_the_verdict():
    a, b = np.arange(800) % 2, np.arange(800) // 400
    table = pd.DataFrame({"label": 0, "prediction": (a == b) & (np.arange(800) % 8 < 2), "a": a, "b": b})
    metrics = audit(table, attributes="a,b").metrics
    assert metrics["aab"] == 0 and metrics["verdict"][1].startswith("a × b: harmless posts are flagged")


def test_a_fair_classifier_is_rarely_accused():
    rng, alarms = np.random.default_rng(0), 0
    team = pd.Series(rng.choice(list("abcd"), 600, p=[0.6, 0.3, 0.08, 0.02]), dtype="category")
    for _ in range(60):
        decide([found := breakdown(evidence_of(np.arange(600) % 2), rng.random(600) < 0.3, team, None, 199)])
        alarms += found["fpr"]["exceeds_chance"] or found["fnr"]["exceeds_chance"]
    assert alarms <= 7  # three are expected; more than seven has a chance of 1%


def test_the_limit_sets_the_exit_status_and_the_files_are_written_anyway(cli, file):
    status, out, err = cli("audit", file, "--json", attributes="age", lexicon="demo", max_gap=0.05, out="out")
    metrics = json.loads(out)
    assert status == 1 and err.splitlines()[-1].startswith("FAIL") and metrics["words"]["fped"] > 0
    assert metrics == json.loads(Path("out/metrics.json").read_text())
    assert {"accuracy", "f1_macro", "fpr", "fnr", "fped", "fned", "aab"} <= metrics.keys()
    assert list(pd.read_csv("out/predictions.csv")) == ["id", "label", "score", "prediction"]
    status, out, _ = cli("audit", file, attributes="age", lexicon="demo", max_gap=0.9)
    assert status == 0 and out.splitlines()[-1].startswith("PASS")


def test_words_are_censored_unless_asked_for(posts):
    hidden, shown = (audit(posts, lexicon="demo", show_words=show).metrics for show in (False, True))
    assert "darn" not in json.dumps(hidden) and "darn" in json.dumps(shown)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"attributes": "agee"}, "Did you mean 'age'"),
        ({"attributes": "text"}, "1,000 groups"),
        ({"max_gap": 0.1}, "--attributes"),
        ({"attributes": "age", "max_gap": 5}, "0.05 is five points"),
        ({"model": "any", "score": "score"}, "not both"),
        ({"prediction": "score"}, "--score"),
        ({"prediction": "label", "threshold": 0.3}, "applies to scores"),
        ({"lexicon": "missing.txt"}, "Could not read missing.txt"),
        ({"out": "posts.csv"}, "must be a folder"),
        ({"encoding": "klingon"}, "Unknown encoding"),
    ],
)
def test_bad_options_exit_with_their_cause(cli, file, flags, message):
    status, out, err = cli("audit", file, **flags)
    assert (status, out) == (2, "") and message in err


def test_the_input_is_never_overwritten(file):
    before = Path(file).rename("predictions.csv").read_bytes()
    with pytest.raises(InputError, match="would replace the input"):
        audit("predictions.csv", out=".")
    assert Path("predictions.csv").read_bytes() == before


def test_a_column_of_scores_needs_no_torch(file):
    program = (
        "import sys; from hatedebias.cli import main; "
        "status = main('audit posts.csv --attributes age --lexicon demo --out out'.split()); "
        "sys.exit(status or sorted({'torch', 'transformers'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "flagged too often" in done.stdout, done.stderr


@pytest.fixture
def model(tmp_path):
    """A multi-label classifier whose logits are 2 and -2 for every text."""
    import torch
    from transformers import AutoModelForSequenceClassification

    from hatedebias.models.pretrained import load_network, load_tokenizer

    config = load_network("demo").config
    config.id2label, config.problem_type = {0: "insult", 1: "spam"}, "multi_label_classification"
    network = AutoModelForSequenceClassification.from_config(config)
    network.classifier.weight.data.zero_()
    network.classifier.bias.data = torch.tensor([2.0, -2.0])
    network.save_pretrained(tmp_path / "model")
    load_tokenizer("demo").save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_a_model_is_scored_on_the_labels_named_and_long_texts_are_reported(model):
    table = pd.DataFrame({"text": ["soggy turnip " * 900, "NA", "", "a gem"], "label": [1, 0, 0, 0]})
    insult, spam = (
        audit(table, model=model, model_positive=name, lexicon="none") for name in ("insult", "spam")
    )
    np.testing.assert_allclose([insult.predictions.score, 1 - spam.predictions.score], 0.881, atol=1e-3)
    assert (insult.metrics["fpr"], spam.metrics["fpr"], spam.metrics["truncated"]) == (1, 0, 0.25)
    assert "25.0% of texts are longer" in str(spam)


def test_hatecheck_and_the_default_lexicon(cli, file, model, corpora):
    status, out, _ = cli("audit", file, "--hatecheck", model=model, threshold=0.9, out="out")
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert status == 0 and "HateCheck" in out and "profanity_nh" in Path("out/audit.html").read_text("utf-8")
    assert (metrics["hatecheck"]["cases"], metrics["hatecheck"]["hateful_flagged"]) == (3728, 0)
    assert "words" in metrics
