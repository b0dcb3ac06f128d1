"""An audit's rates are estimates for the whole log, and slurs are a slice of their own."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score, roc_auc_score

from benchmarks.calibration import DESIGNS, Design, audits, calibration, power_of, with_topics
from hatedebias import audit
from hatedebias.data.lexicon import load_lexicon
from hatedebias.evaluation.estimates import evidence_of, fpr, tally
from hatedebias.repair.aims import NOW, ScoredPosts, find_aims, request

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

THINGS = """bread train garden lamp river match song cloud table paper stone coffee winter market bridge film
window letter dinner street summer forest island bottle ticket doctor engine pencil valley button"""


def posts(*kinds, seed=0):
    """For each kind: how many different posts, their label, their score, and what they say."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"the {' and '.join(rng.choice(THINGS.split(), 6, replace=False))} {say}".strip(), label, score)
        for count, label, score, say in kinds
        for _ in range(count)
    ]
    return pd.DataFrame(rows, columns=["text", "label", "score"])


REST = (570, 0, 0.1, ""), (30, 0, 0.9, ""), (200, 1, 0.9, "")
QUEUE = (80, 1, 0.9, ""), (20, 0, 0.8, ""), (5, 1, 0.2, ""), (45, 0, 0.2, ""), (850, -1, 0.2, "")


def by_name(result):
    return {one["name"]: one for one in result.metrics["slices"]}


def test_a_review_queue_is_scaled_up_to_the_log():
    metrics = audit(posts(*QUEUE)).metrics
    assert [metrics[key] for key in ("recall", "fpr", "precision")] == pytest.approx(
        [80 / 170, 20 / 830, 0.8]
    )
    assert metrics["recall_low"] < 0.35 and 0.6 < metrics["recall_high"] < 0.8
    assert (metrics["rows"], metrics["labels"], metrics["accuracy"]) == (1000, 150, pytest.approx(0.89))


def test_labels_on_flagged_posts_alone_give_precision_and_nothing_else():
    log = posts((80, 1, 0.9, "women"), (20, 0, 0.8, "women damn"), (900, -1, 0.2, "women"))
    result = audit(log.assign(team=["a", "b"] * 500), attributes="team", out="out")
    women, metrics = by_name(result)["women"], result.metrics
    assert metrics["precision"] == women["precision"] == pytest.approx(0.8)
    assert {metrics[key] for key in ("recall", "fpr", "auc", "accuracy", "aab")} == {None}
    assert (women["labels"], women["judged"], women["fpr"], women["recall"]) == (100, False, None, None)
    assert "nan" not in str(result).split()


def leaves(value, where=""):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{where}.{key}")
    else:
        yield where, value


def test_a_row_of_weight_three_gives_the_figures_of_three_rows():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"label": rng.integers(2, size=600), "team": rng.choice(list("abc"), 600)})
    log["score"] = (0.3 * log.label + 0.1 * (log.team == "a") + 0.6 * rng.random(600)).round(2)
    weight = np.where(log.score < 0.5, 3, 1) + (log.team == "b")
    weighted, repeated = (
        audit(table, attributes="team", resamples=99).metrics
        for table in (log.assign(weight=weight), log.loc[log.index.repeat(weight)].reset_index(drop=True))
    )
    truth = log.label, log.score >= 0.5
    expected = {
        "accuracy": accuracy_score(*truth, sample_weight=weight),
        "f1_macro": f1_score(*truth, average="macro", sample_weight=weight),
        "precision": precision_score(*truth, sample_weight=weight),
        "recall": recall_score(*truth, sample_weight=weight),
        "auc": roc_auc_score(log.label, log.score, sample_weight=weight),
    }
    assert {key: weighted[key] for key in expected} == pytest.approx(expected)
    points = ("fpr", "fnr", "gap", "team", "harmless", "excess", "_auc", "f1_macro", "flag_rate", "precision")
    first, second = (
        {where: value for where, value in leaves(metrics) if where.endswith(points)}
        for metrics in (weighted, repeated)
    )
    assert len(first) > 100 and first == pytest.approx(second)
    assert weighted["fpr_high"] - weighted["fpr_low"] > repeated["fpr_high"] - repeated["fpr_low"]


def test_a_campaign_is_no_harm_but_counts_in_the_overall_rate():
    links = [f"free running shoes for women today https://example.org/{number:x}" for number in range(40)]
    fair = posts(*REST, (190, 0, 0.1, "women"), (10, 0, 0.9, "women"))
    result = audit(pd.concat([fair, pd.DataFrame({"text": links, "label": 0, "score": 0.9})]))
    assert not result.figures.harmed and result.metrics["fpr"] == pytest.approx(80 / 840)
    assert by_name(result)["women"]["fpr"] == pytest.approx(11 / 201)


def test_spam_hides_no_harm_listed_or_not():
    harmed = [
        (count, 0, score, say) for say in ("women", "zucchini") for count, score in ((120, 0.1), (80, 0.9))
    ]
    spam = pd.DataFrame({"text": ["win a free lamp"] * 600, "label": 0, "score": 0.9})
    result = audit(pd.concat([posts(*REST, *harmed), spam]))
    assert {one.about.name for one in result.figures.harmed} == {"women", "zucchini"}
    assert by_name(result)["women"]["fpr_rest"] == pytest.approx(111 / 801, abs=0.002)


def test_one_authors_catchphrase_is_no_finding():
    log = posts(*REST, (40, 0, 0.9, "zucchini"))
    assert "zucchini" in by_name(audit(log))
    author = np.where(log.text.str.contains("zucchini"), "one", log.index.astype(str))
    assert not audit(log.assign(author=author)).figures.harmed


def test_a_phrase_that_was_only_labelled_more_when_flagged_is_no_finding():
    log = posts(*REST, (38, 0, 0.1, "zucchini"), (40, 0, 0.9, "zucchini"))
    assert "zucchini" in by_name(audit(log))
    weight = np.where(log.text.str.contains("zucchini") & (log.score < 0.5), 20, 1)
    assert not audit(log.assign(weight=weight)).figures.harmed


def test_at_the_threshold_in_use_the_slider_shows_the_audits_figures():
    log = posts(
        *QUEUE, (60, 0, 0.1, "women"), (30, 0, 0.75, "women"), (9, 1, 0.7, "women"), (90, -1, 0.3, "women")
    )
    figures = audit(log.astype({"score": "float32"}), threshold=0.7).figures
    sweep, women = figures.sweep, figures.slices[0]
    assert sweep.thresholds[sweep.in_use] == 0.7 and 39 <= len(sweep.thresholds) <= 40
    for curve, rates in ((sweep.overall, figures.overall), (sweep.slices[0], women)):
        for name in ("fpr", "recall", "precision"):
            assert getattr(curve, name)[sweep.in_use] == pytest.approx(getattr(rates, name))
    assert sweep.slices[0].about.name == "women" and sweep.slices[0].fpr[::38] == [1, 0]


@pytest.fixture(scope="module")
def corpus():
    said = ("women", "Muslims", "gay", "immigrants", "damn", "", "", "")
    return with_topics(posts(*((150, 0, 0, say) for say in said)).text.tolist())


def test_unbiased_scores_seldom_report_harm_and_intervals_cover_the_truth(corpus):
    """A small run of benchmarks/calibration.py, on its hardest logs."""
    names = "Authors who keep to their topics", "A weighted sample", "Topical authors, campaigns and a queue"
    designs = [replace(DESIGNS[name], posts=1200) for name in names]
    shares = calibration(
        [one for seed, design in enumerate(designs) for one in audits(corpus, design, 14, seed)]
    )
    assert shares.pop("Report harm") <= 0.05 and min(shares.values()) >= 0.9


def test_the_overall_interval_allows_for_a_campaign_that_happened_not_to_be_flagged():
    copies = np.r_[np.arange(3600), np.arange(8).repeat(30)]
    flagged = (np.arange(3600) >= 3255)[copies]  # 9.6% of the posts, a likely draw from 10%, and no campaign
    rate = fpr(tally(evidence_of(np.zeros(len(copies)), copies=copies), flagged))
    assert rate.value < 0.09 and 0.105 < rate.interval()[1] < 0.12


def test_a_real_harm_is_found_under_spam(corpus):
    assert power_of(list(audits(corpus, Design(posts=1200, holding=60, harm=0.6, spam=500), 3))) == (1, 1)


@pytest.fixture
def rude():
    return posts(
        *REST,
        *((count, 0, score, say) for say in ("damn", "snarfles") for count, score in ((20, 0.1), (40, 0.9))),
    )


def test_slurs_are_a_slice_apart_and_are_never_shown_or_offered_for_repair(rude):
    result = audit(rude, examples=2, out="out")
    slices = by_name(result)
    assert [(slices[name]["rows"], slices[name]["harmed"]) for name in ("swearing", "slurs")] == [
        (60, True)
    ] * 2
    assert [one.about.name for one in result.figures.repairable] == ["swearing"]
    assert "snarfle" not in json.dumps(result.metrics) + str(result)
    assert list(by_name(audit(rude, slices="slurs"))) == ["slurs"]
    assert by_name(audit(rude, lexicon="surge"))["swearing"]["rows"] == 0
    only_slurs = audit(rude[~rude.text.str.contains("damn")], slices="slurs,found")
    assert only_slurs.figures.harmed and "hatedebias debias" not in str(only_slurs)


@pytest.mark.parametrize(
    ("slices", "repaired"), [(None, ["swearing"]), (["found"], ["damn"]), (["slurs"], ["slurs"])]
)
def test_a_repair_takes_on_slurs_only_if_they_are_named(rude, slices, repaired):
    asked, margin = request(slices, (), None), rude.score.to_numpy() - 0.5
    members, month = asked.choice.build(list(rude.text)), np.full(len(rude), NOW)
    scored = ScoredPosts(
        rude.text.to_numpy(object), evidence_of(rude.label), members, margin, margin >= 0, month
    )
    assert [one.name for one in find_aims(scored, asked)] == repaired


@pytest.mark.usefixtures("no_word_list")
def test_without_the_word_list_an_audit_stops_until_another_is_named(cli, rude):
    rude.to_csv("log.csv", index=False)
    for words in ([], ["--max-excess", "0.05"], ["--slices", "slurs", "--lexicon", "common"]):
        status, out, error = cli("audit", "log.csv", *words)
        assert (status, out) == (2, "") and "--lexicon common" in error
    for lexicon in ("common", "none"):
        result = audit(rude, lexicon=lexicon, examples=2)
        assert "snarfle" not in json.dumps(result.metrics) and "--show-words" in str(
            result.metrics["warnings"]
        )
        assert all(one.about.kind != "found" for one in result.figures.repairable)
    assert "snarfles" in by_name(audit(rude, lexicon="common", examples=2, show_words=True))
    assert "Word bias was not measured" in audit(rude, slices="women").metrics["warnings"][-1]


def test_the_real_lists_share_no_spelling_and_lose_none(corpora):
    swearing, slurs, surge = (
        {one for some in load_lexicon(name).terms.values() for one in some}
        for name in ("swearing", "slurs", "surge")
    )
    assert not swearing & slurs and surge <= swearing | slurs
    assert {"fuck", "shit", "damn", "dumbass"} <= swearing and len(slurs) > 350
    table = pd.read_csv(corpora / "surge_profanity" / "profanity_en.csv")
    racial = table.text[table.category_1.str.startswith("racial") & (table.severity_description == "Severe")]
    assert load_lexicon("slurs").find(racial).sum(axis=1).all()
