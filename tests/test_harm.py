"""Slices and findings: known answers, awkward inputs, and planted harms."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from hatedebias.auditing.harm import find_harm, threshold_curve
from hatedebias.evaluation.breakdown import breakdown, intersect, swearing_share
from hatedebias.evaluation.estimates import evidence_of
from hatedebias.evaluation.gaps import evaluate
from hatedebias.evaluation.paired import flags_at_rate
from hatedebias.evaluation.slices import Slice, Slices, count, from_column, from_masks, from_terms, join
from hatedebias.support.messages import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@dataclass(frozen=True)
class Posts:
    texts: list[str]
    label: np.ndarray
    slices: Slices

    def score(self, rng):
        """Scores that know the label and nothing else. One harmless post in ten is above 0, and flagged."""
        return 2 * self.label + rng.normal(size=len(self.label)) + stats.norm.ppf(0.1)


def harmed(posts, score):
    found = find_harm(evidence_of(posts.label), score > 0, posts.slices, posts.texts)
    return [one.about for one in found if one.harmed]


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
    found = breakdown(evidence_of(label), flagged, group, score, 199)
    assert found["fpr"]["gap"] == pytest.approx(figures["fped"]["g"]) and found["fpr"]["p"] < 1e-9
    assert [g["fpr_gap"] for g in found["groups"]] == pytest.approx([1, 1 / 3 - 1])
    rows = [*range(0, 240, 6), *range(1, 240, 6), 242]
    assert found["groups"][0]["bpsn_auc"] == pytest.approx(roc_auc_score(label[rows], score[rows]))
    assert threshold_curve(evidence_of(label), flagged, score, 0.5, {"g": group})[9].fped == figures["fped"]
    assert swearing_share(evidence_of(label), flagged, group, flagged)["explained"] == pytest.approx(1)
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
    first, *others = find_harm(evidence_of(np.zeros(554)), flagged, from_column(group, "team"))
    assert (first.about.name, first.about.column, first.harmless, first.fpr) == ("a", "team", 100, 0.3)
    assert (first.fpr_rest, first.excess) == pytest.approx((40 / 404, 30 - 4000 / 404))
    assert first.p == pytest.approx(stats.fisher_exact([[30, 70], [40, 364]], "greater").pvalue / 0.4)
    assert [(r.about.name, r.status) for r in others] == [("c", "not enough data"), ("b", "no harm found")]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", " ", "a", "a b", "'", "你好", "\u0301", "\ud800"]),
            st.integers(-1, 1),
            st.booleans(),
            st.integers(-1, 2),
        ),
        min_size=1,
        max_size=40,
    )
)
def test_any_rows_give_strict_json(rows):
    texts, label, flagged, author = map(list, zip(*rows))
    for slices in (
        from_terms(texts, [Slice("a", "own", ("a",)), Slice("none", "own")]),
        join(len(texts), []),
    ):
        evidence = evidence_of(label, author=author, copies=pd.factorize(np.array(texts, object))[0])
        json.dumps([one.record() for one in find_harm(evidence, flagged, slices, texts)], allow_nan=False)


def test_common_words_are_not_blamed_for_long_posts(posts):
    length, unlisted = (
        np.log([len(text) for text in posts.texts]),
        replace(posts, slices=posts.slices.pick([])),
    )
    for seed in range(10):
        assert not harmed(unlisted, posts.score(np.random.default_rng(seed)) + 1.5 * (length - length.mean()))


def test_found_terms_rebuild_their_rows_in_any_script(posts):
    planted, score, place = plant(posts, " Ｃafé-au lait", "猫熊", " 🦆", " กล้วย", ". Because")
    found = harmed(planted, score)
    rebuilt = from_terms(planted.texts, found)
    assert sorted(tuple(set(place[rebuilt.mask(i)])) for i in range(len(found))) == [(0,), (1,), (2,), (3,)]
    assert rebuilt.member.sum(axis=0).tolist() == [160] * 4 and {"猫熊", "🦆"} < set(rebuilt.names)


def test_a_word_is_found_even_if_it_alone_sets_its_posts_length():
    texts = [f"post {i:04}" + " about zindle" * (i % 20 == 0) for i in range(2000)]
    flagged = np.random.default_rng(0).random(2000) < np.where(np.arange(2000) % 20, 0.1, 0.5)
    assert [
        r.about.terms[0] for r in find_harm(evidence_of(np.zeros(2000)), flagged, join(2000, []), texts)
    ] == ["zindle"]


def test_what_a_listed_slice_covers_is_not_found_again(posts):
    planted, score, _ = plant(posts, " blorp tea", " blorps")
    listed = from_terms(planted.texts, [Slice("blorps", "own", ("blorp", "blorps"))])
    assert [r.name for r in harmed(replace(planted, slices=listed), score)] == ["blorps"]
