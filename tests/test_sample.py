"""`sample` draws what it promises, its file comes back through `--labels`, and so does the file to review."""

import json
import shlex
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hatedebias
from hatedebias.auditing.sample import chances, draw
from hatedebias.data.tables import read_table
from hatedebias.data.writers import WRITERS
from hatedebias.evaluation.estimates import evidence_of
from hatedebias.evaluation.slices import from_masks

ROWS = 2000
OFFLINE = {"lexicon": "none", "slices": "women"}


@pytest.fixture(scope="module")
def truth():
    "One post in 20 mentions women, and the harmless among those are flagged far more often."
    random = np.random.default_rng(0)
    women, label = np.arange(ROWS) % 20 == 0, random.random(ROWS) < 0.2
    flagged = random.random(ROWS) < np.where(label, 0.6, np.where(women, 0.5, 0.05))
    words = ["".join(letters) for letters in random.choice(list("bdgklmnprstaeiou"), (ROWS * 5, 6))]
    texts = [" ".join(words[i::ROWS]) + " and the women" * int(women[i]) for i in range(ROWS)]
    score = (flagged / 2 + random.uniform(0.01, 0.49, ROWS)).round(4)
    return pd.DataFrame({"post": range(ROWS), "text": texts, "score": score, "label": label.astype(int)})


@pytest.fixture
def log(truth):
    return truth.drop(columns="label")


def fill(file, truth):
    sheet = read_table(file)
    sheet["label"] = truth.label[sheet.post.astype(int)].to_numpy()
    WRITERS[Path(file).suffix](Path(file), [sheet], True)


def sample(log, size=200, out="to_label.csv", **options):
    return hatedebias.sample(log, size=size, out=out, **OFFLINE | options)


@given(st.integers(1, 60), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_a_draw_has_exactly_its_size_and_every_unlabelled_row_a_chance(rows, budget, flags, seed):
    random = np.random.default_rng(seed)
    label = np.r_[-1, random.choice([-1, -1, 0, 1], rows - 1)]
    author, copies = random.integers(-1, 3, rows), np.sort(random.integers(0, rows, rows))
    evidence = evidence_of(label, random.lognormal(0, 2, rows), author=author, copies=copies)
    flagged, slices = random.random(rows) < flags, from_masks({"some": random.random(rows) < 0.3}, "terms")
    size = max(1, round(budget * (label < 0).sum()))
    chance = chances(evidence, flagged, slices, size)
    drawn = draw(chance, flagged, random.random(rows), slices, seed)
    assert chance.sum() == pytest.approx(size) and chance.max() <= 1 and ((chance > 0) == (label < 0)).all()
    assert len(set(drawn)) == len(drawn) == size and (label[drawn] < 0).all()


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_printed_command_brings_the_labels_back(suffix, truth, log, cli):
    log.assign(text=log.text.mask(log.post % 3 == 0, "=" + log.text)).to_csv("my log.csv", index=False)
    status, printed, _ = cli("sample", "my log.csv", size=400, out=f"to_label{suffix}", **OFFLINE)
    sheet = read_table(f"to_label{suffix}")
    assert status == 0 and list(sheet) == ["post", "text", "label", "score", "weight", "hatedebias_row"]
    assert sheet.post.nunique() == len(sheet) == 400 and set(sheet.label) == {""}
    assert sheet.text.str.startswith("'=" if suffix in (".csv", ".tsv") else "=").any()
    assert abs(np.corrcoef(sheet.score.astype(float), sheet.index)[0, 1]) < 0.2

    fill(f"to_label{suffix}", truth)
    status, printed, _ = cli(*shlex.split(printed[printed.index("hatedebias audit") :])[1:], "--json")
    whole, found = hatedebias.audit(truth, **OFFLINE).metrics, json.loads(printed)
    alone = hatedebias.audit(f"to_label{suffix}", **OFFLINE).metrics
    for figures in (found, alone):
        assert figures["slices"][0]["fpr"] == pytest.approx(whole["slices"][0]["fpr"], abs=0.05)
        assert figures["recall"] == pytest.approx(whole["recall"], abs=0.12)
    assert status == 0 and found["slices"][0]["harmed"]


def test_the_seed_decides_the_draw(log):
    first, again, other = (sample(log, out=f"{i}.csv", seed=seed).posts for i, seed in enumerate([1, 1, 2]))
    assert first.equals(again) and set(first.post) != set(other.post)


def test_a_small_group_gets_many_labels_and_spam_and_a_prolific_author_few(log):
    log = log.assign(forum=np.where(log.post % 25 == 1, "small", "large"), author=log.post.clip(upper=1200))
    spam = [f"Win a free phone today, just follow this link https://example.org/{i}" for i in range(200)]
    log.loc[:199, "text"] = spam
    drawn = sample(log, 300, attributes="forum").posts
    assert (drawn.forum == "small").sum() > 30  # 12 at random
    assert (drawn.post < 200).sum() <= 7  # 30
    assert (drawn.post >= 1200).sum() < 60  # 120


def test_a_logs_own_weights_and_clashing_columns_are_kept(log):
    log = log.assign(weight=np.where(log.post < 1000, 1, 9))
    scores = dict(zip(log.text, 1 - log.score))
    drawn = sample(log, model=lambda texts: [scores[text] for text in texts]).posts
    assert drawn.weight.sum() == pytest.approx(10_000, rel=0.1) and (drawn.weight >= drawn.log_weight).all()
    assert np.allclose(drawn.score, 1 - drawn.log_score) and (drawn.prediction == (drawn.score >= 0.5)).all()


def test_a_sample_of_what_a_queue_left_is_audited_only_with_its_log(truth):
    queue = truth.assign(label=truth.label.where(truth.score >= 0.5))
    drawn = sample(queue, 600)
    assert drawn.partial and not drawn.flagged
    fill("to_label.csv", truth)
    with pytest.raises(hatedebias.InputError, match="--labels"):
        hatedebias.audit("to_label.csv", **OFFLINE)
    found, whole = (
        hatedebias.audit(queue, labels="to_label.csv", **OFFLINE),
        hatedebias.audit(truth, **OFFLINE),
    )
    assert found.metrics["recall"] == pytest.approx(whole.metrics["recall"], abs=0.08)


def test_a_second_round_draws_other_posts(truth, log):
    first = sample(log, out="first.csv")
    fill("first.csv", truth)
    second = sample(log, out="second.csv", labels="first.csv")
    assert not set(first.posts.post) & set(second.posts.post)
    assert "--labels first.csv,second.csv" in second.command


def test_rows_with_no_score_are_not_drawn_and_a_large_budget_takes_the_rest(log):
    drawn = sample(log[:50].assign(score=log.score.where(log.post >= 10))).posts
    assert sorted(drawn.post) == list(range(10, 50)) and set(drawn.weight) == {1}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"out": "theirs.csv"}, "may hold someone's labels"),
        ({"out": "log.csv"}, "exists"),
        ({"out": "to_label.txt"}, "ends in one of"),
        ({"size": 0}, "at least 1"),
        ({"model": "prod", "score": "score"}, "not both"),
        ({"label": "truth"}, "left to label"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(options, message, truth, cli):
    truth.rename(columns={"label": "truth"}).to_csv("log.csv", index=False)
    Path("theirs.csv").write_text("text,label\nhello,0\n")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    status, _, error = cli("sample", "log.csv", **OFFLINE | {"size": 10, "out": "new.csv"} | options)
    assert status == 2 and message in error
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_the_file_to_review_is_private_and_corrects_labels(truth):
    hatedebias.audit(truth, out="plain", **OFFLINE)
    assert not Path("plain/review.csv").exists()
    before = hatedebias.audit(truth, examples=2, out="audit", **OFFLINE)
    review = pd.read_csv("audit/review.csv")
    wrong = truth[truth.text.str.contains("women") & (truth.score >= 0.5) & (truth.label == 0)]
    assert sorted(review.text) == sorted(wrong.text) and set(review.slices) == {"women"}
    assert stat.S_IMODE(Path("audit/review.csv").stat().st_mode) == 0o600

    review.assign(label=1).to_csv("audit/review.csv", index=False)
    after = hatedebias.audit(truth, labels="audit/review.csv", **OFFLINE)
    assert before.metrics["slices"][0]["harmed"] and after.metrics["slices"][0]["fpr"] == 0
    with pytest.raises(hatedebias.InputError, match=r"review\.csv"):
        hatedebias.audit(truth, examples=2, out="audit", **OFFLINE)
    assert set(pd.read_csv("audit/review.csv").label) == {1}


@pytest.mark.parametrize("model", [None, lambda texts: [float("women" in text) for text in texts]])
def test_a_review_that_came_back_is_not_asked_for_again(truth, model):
    first = hatedebias.audit(truth, model=model, examples=2, out="audit", **OFFLINE)
    step = hatedebias.audit(truth, model=model, labels="audit/review.csv", **OFFLINE).next_step
    assert "review.csv" in " ".join(first.next_step)
    assert "stands after your review" in step.why and "--examples" not in " ".join(step)
    assert step.command.startswith("hatedebias debias") and "--labels audit/review.csv" in step.command


def test_a_gate_says_why_its_two_estimates_differ(truth):
    old = truth.score.where(truth.post % 3 > 0, truth.label)
    assert "so it differs" not in str(hatedebias.audit(truth.assign(old=old), against="old", **OFFLINE))
    some = truth.assign(old=old, label=truth.label.where(truth.post % 11 == 0))
    result = hatedebias.audit(some, against="old", **OFFLINE)
    alone, paired = result.metrics["recall"], result.metrics["against"]["overall"]["recall"]["after"]
    assert f"{alone:.1%}" != f"{paired:.1%}"
    assert f"so it differs: recall {paired:.1%}" in " ".join(str(result).split())
