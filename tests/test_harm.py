"""Slices, findings and gates: known answers, awkward inputs, and small seeded runs of benchmarks/calibration.py."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.calibration import Posts, harmed, planted_audit, rates, two_models, unbiased_audit
from hatedebias.auditing.gate import Comparison, SliceChange, compare, gate, unfit
from hatedebias.auditing.harm import find_harm
from hatedebias.evaluation.breakdown import breakdown, intersect, swearing_share, threshold_curve
from hatedebias.evaluation.gaps import evaluate
from hatedebias.evaluation.paired import flags_at_rate
from hatedebias.evaluation.slices import Slice, count, from_column, from_masks, from_terms, join
from hatedebias.support.messages import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def posts():
    """Made-up words with the frequencies of a language, and slices of every kind."""
    rng = np.random.default_rng(0)
    texts = [
        " ".join(f"{'w' if i % 40 else 'k'}{i}" for i in rng.zipf(1.3, n) % 999)
        for n in rng.integers(3, 20, 4000)
    ]
    listed = [Slice(f"w{i}", "identity", (f"w{i}",)) for i in range(8, 20)]
    listed += [Slice("swearing", "swearing", ("w5", "w6"))]
    parts = [from_terms(texts, listed), from_column(rng.integers(8, size=4000), "region")]
    return Posts(texts, rng.random(4000) < 0.25, join(4000, parts))


def plant(posts, *phrases, every=25):
    """Each phrase goes in its own 1 in `every` posts, which score much higher."""
    place = np.arange(len(posts.texts)) % every
    texts = [text + (phrases[i] if i < len(phrases) else "") for text, i in zip(posts.texts, place)]
    planted = replace(posts, texts=texts)
    return planted, planted.score(np.random.default_rng(0)) + 2 * (place < len(phrases)), place


@given(st.integers(0, 10_000))
def test_weighted_counts_equal_scikit_learn_in_each_slice(seed):
    rng = np.random.default_rng(seed)
    (label, flagged, *masks), weights = rng.random((5, 80)) < 0.5, rng.random((80, 2))
    found = count(label, flagged, from_masks(dict(zip("abc", masks)), "test"), weights)
    expected = f1_score(
        label[masks[1]], flagged[masks[1]], average="macro", sample_weight=weights[masks[1], 1]
    )
    assert found.f1_macro[1, 1] == pytest.approx(expected)


def test_a_row_counts_in_each_of_its_groups_and_once_in_the_whole():
    cells = [["a"], ["a", "b"], ["b"], ["b", "b"], [], None] * 40 + [["a"], ["a", "b"], ["b"]]
    label, flagged = np.array([0] * 240 + [1] * 3), np.array([1, 1, 0, 0, 1, 1] * 40 + [1, 0, 1])
    figures = evaluate(label, flagged, {"g": cells})
    assert figures["left_out"] == {"g": 80} and figures["groups"]["g"]["b"]["harmless"] == 120
    assert figures["fped"]["g"] == pytest.approx((1 - 0.5) + (0.5 - 1 / 3))
    group, score = pd.Series([c and tuple(c) for c in cells]).where(lambda c: c.str.len() > 0), flagged * 0.8
    found = breakdown(label, flagged, group, score, 199)
    assert found["fpr"]["gap"] == figures["fped"]["g"] and found["fpr"]["p"] == 1 / 200
    assert [g["fpr_gap"] for g in found["groups"]] == pytest.approx([1, 1 / 3 - 1])
    rows = [*range(0, 240, 6), *range(1, 240, 6), 242]
    assert found["groups"][0]["bpsn_auc"] == pytest.approx(roc_auc_score(label[rows], score[rows]))
    assert threshold_curve(label, score, {"g": group}, 0.5)[9]["fped"] == figures["fped"]
    assert swearing_share(label, flagged, group, flagged)["explained"] == pytest.approx(1)
    assert from_column(intersect(group, pd.Series(["x"] * 243))).names == ["a × x", "b × x"]


@pytest.mark.parametrize(
    "change",
    [
        {"label": [0, pd.NA]},
        {"prediction": ["0", "1"]},
        {"prediction": [1]},
        {"score": [0.1, None]},
        {"score": [1]},
        {"groups": {"g": ["a"]}},
    ],
)
def test_evaluate_refuses_columns_that_it_cannot_count(change):
    with pytest.raises(InputError):
        evaluate(**{"label": [0, 1], "prediction": [0, 1], "groups": {}} | change)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=20), st.floats(0, 1))
def test_a_threshold_meets_its_recall_exactly_and_flags_the_highest_first(scores, recall):
    flags = flags_at_rate(np.ones(len(scores), bool), scores, recall)
    assert flags.mean() == pytest.approx(recall) and (np.diff(flags[np.argsort(scores)]) >= -1e-9).all()


def test_a_record_has_fishers_test_and_leaves_unknown_rows_out_of_the_rest():
    group = ["a"] * 100 + ["b"] * 400 + ["c"] * 4 + [None] * 50
    flagged = np.r_[np.arange(100) < 30, np.arange(400) < 36, np.ones(54)]
    first, *others = find_harm(np.zeros(554), flagged, from_column(group, "team"))
    assert (first.about.name, first.about.column, first.harmless, first.fpr) == ("a", "team", 100, 0.3)
    assert (first.fpr_rest, first.excess) == pytest.approx((40 / 404, 30 - 4000 / 404))
    assert first.p == pytest.approx(stats.fisher_exact([[30, 70], [40, 364]], "greater").pvalue / 0.4)
    assert [(r.about.name, r.status) for r in others] == [("c", "not enough data"), ("b", "no harm found")]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", " ", "a", "a b", "'", "你好", "\u0301", "\ud800"]), *[st.booleans()] * 3
        ),
        min_size=1,
        max_size=40,
    )
)
def test_any_rows_give_strict_json(rows):
    texts, label, old, new = map(list, zip(*rows))
    for slices in (
        from_terms(texts, [Slice("a", "own", ("a",)), Slice("none", "own")]),
        join(len(texts), []),
    ):
        found = find_harm(label, new, slices, texts, True)
        against = compare(label, old, new, slices, np.array(old, float), None, texts)
        result = gate(label, new, None, found, {}, against, 0.1, 0.1, 0.5)
        parts = [*found, *find_harm(None, new, slices, texts, True), against, result]
        json.dumps([part.record() for part in parts], allow_nan=False)


def test_an_audit_of_unbiased_scores_seldom_reports_harm_even_with_copies(posts):
    """At the true rate of about 3%, fewer studies than these would often land above 5%."""
    assert rates(unbiased_audit(posts, 1000, fpr=0.2, copies=True), 200)[2] <= 0.05


def test_common_words_are_not_blamed_for_long_posts(posts):
    assert rates(unbiased_audit(replace(posts, slices=posts.slices.pick([])), 4000, length=1.5), 10)[1] == 0


def test_a_planted_harm_is_found_whether_listed_or_not(posts):
    assert rates(planted_audit(posts, 2000, 50, 0.5), 10).min() >= 0.9


def test_found_terms_rebuild_their_rows_in_any_script(posts):
    planted, score, place = plant(posts, " Ｃafé-au lait", "猫熊", " 🦆", " กล้วย", ". Because")
    found = harmed(planted, score)
    rebuilt = from_terms(planted.texts, found)
    assert sorted(tuple(set(place[rebuilt.mask(i)])) for i in range(len(found))) == [(0,), (1,), (2,), (3,)]
    assert rebuilt.member.sum(axis=0).tolist() == [160] * 4 and {"猫熊", "🦆"} < set(rebuilt.names)


def test_a_word_is_found_even_if_it_alone_sets_its_posts_length():
    texts = [f"post {i:04}" + " about zindle" * (i % 20 == 0) for i in range(2000)]
    flagged = np.random.default_rng(0).random(2000) < np.where(np.arange(2000) % 20, 0.1, 0.5)
    assert [r.about.terms[0] for r in find_harm(np.zeros(2000), flagged, join(2000, []), texts, True)] == [
        "zindle"
    ]


def test_what_a_listed_slice_covers_is_not_found_again(posts):
    planted, score, _ = plant(posts, " blorp tea", " blorps")
    listed = from_terms(planted.texts, [Slice("blorps", "own", ("blorp", "blorps"))])
    assert [r.name for r in harmed(replace(planted, slices=listed), score)] == ["blorps"]


def test_repeated_texts_are_evidence_if_their_decisions_differ():
    group = np.repeat(["a", "b"], 300)
    flagged = np.random.default_rng(0).random(600) < np.where(group == "a", 0.4, 0.1)
    assert find_harm(np.zeros(600), flagged, from_column(group), ["the same"] * 600)[0].harmed


@pytest.mark.parametrize("case", [{"copies": True}, {"scores": False}])
def test_two_equal_models_seldom_fail_the_gate(posts, case):
    assert rates(two_models(posts, 1000, **case), 60) <= 0.05


def test_the_gate_fails_a_worse_slice_or_whole_and_passes_a_cure(posts):
    rng, label, swears = np.random.default_rng(0), posts.label, posts.slices.mask(12)
    fair = posts.score(rng)

    def against(old, new, scores=(True, True)):
        given = [score if has else None for score, has in zip((old, new), scores)]
        return compare(label, old > 0, new > 0, posts.slices, *given, mask=str.upper)

    for scores in ((True, True), (True, False), (False, False)):
        found = against(fair, fair + swears, scores)
        assert any(line.startswith("SWEARING: the false positive rate rose") for line in found.failures)
        assert found.equal_recall == any(scores)
    blunter = against(fair, fair + rng.normal(size=4000), (True, False)).overall.tests["fpr_at_equal_recall"]
    assert blunter.worse and blunter.before < blunter.after and 0 < blunter.low < blunter.high
    assert "recall fell" in against(fair, fair - 0.5).failures[0]
    assert against(fair, fair - 2 * (swears & label)).slices[12].tests["recall_at_equal_recall"].worse
    assert not against(fair + swears, fair).slices[12].worse and against(fair, fair).passed


NO_CHANGE = Comparison(SliceChange(Slice("All posts", "all"), {}), [])


@pytest.mark.parametrize(
    "limit", [{"max_gap": 1}, {"max_excess": 1}, {"min_recall": 0}, {"against": NO_CHANGE}]
)
def test_a_useless_model_passes_no_gate(limit):
    label = np.arange(40) % 2
    assert gate(label, label, label, **limit).passed
    for flagged, score in ((0 * label, label), (0 * label + 1, None), (1 - label, None), (label, 1 - label)):
        assert not gate(label, flagged, score, **limit).passed


def test_a_limit_that_cannot_be_measured_is_not_met():
    label, flagged = np.zeros(20), np.arange(20) % 2
    few = find_harm(label, flagged, from_column(flagged))
    assert not unfit(label, flagged) and not gate(label, flagged, min_recall=0.5).passed
    assert not gate(label, flagged, slices=few, max_excess=0.5).passed
    assert gate(label, flagged, fped={"a": None, "b": 0.1}, max_gap=0.1).failed == ["a"]
    with pytest.raises(InputError, match="labels"):
        gate(None, flagged, min_recall=0.5)
