"""The statistics against independent implementations, and against the truth in seeded simulations."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hatedebias.evaluation.estimates import difference, evidence_of, fpr, tally_slices
from hatedebias.evaluation.gaps import evaluate
from hatedebias.evaluation.intervals import holm, permutation_test, wilson
from hatedebias.evaluation.resampling import (
    Panel,
    aab_at_fpr,
    estimate,
    figures,
    flags_at_fpr,
    gaps_to_rest,
    wilcoxon_over_orders,
)
from hatedebias.evaluation.slices import from_column, gap


def gap_intervals(flagged, groups):
    """Each group's rate less the rest's, with rows taken to be independent."""
    return difference(*map(fpr, tally_slices(evidence_of(np.zeros(len(flagged))), flagged, groups)))[1:]


def test_the_interval_of_a_gap_is_newcombes():
    flagged, groups = np.r_[np.arange(70) < 56, np.arange(80) < 48], from_column(np.repeat([0, 1], [70, 80]))
    assert [end[0] for end in gap_intervals(flagged, groups)] == pytest.approx([0.0524, 0.3339], abs=1e-4)


@given(st.integers(0, 500), st.integers(0, 500), st.sampled_from([0.9, 0.95, 0.99]))
def test_wilson_is_scipys(errors, rest, level):
    expected = stats.binomtest(errors, errors + rest + 1).proportion_ci(level, "wilson")
    assert wilson(errors, errors + rest + 1, level) == pytest.approx(tuple(expected), abs=1e-12)


def test_permutation_test_equals_every_shuffle_of_the_rows():
    sizes, errors = [3, 4, 5], [3, 1, 0]
    group = np.repeat(range(3), sizes)
    shuffles = (np.bincount(group[list(rows)], minlength=3) for rows in combinations(range(12), 4))
    gaps = np.array([gap(counts, np.array(sizes)) for counts in shuffles])
    result = permutation_test(errors, sizes, draws=100_000)
    assert result.chance == pytest.approx(gaps.mean(), abs=0.005)
    assert result.p == pytest.approx(np.mean(gaps >= result.gap - 1e-12), abs=0.002)


@pytest.mark.parametrize("sizes", [[900, 1400], [400, 60, 25, 10, 200]])
def test_count_based_intervals_cover_and_the_test_holds_its_level(sizes):
    rng, sizes = np.random.default_rng(0), np.array(sizes)
    rates = np.linspace(0.1, 0.3, len(sizes))
    truth = rates - (rates @ sizes - rates * sizes) / (sizes.sum() - sizes)
    groups = from_column(np.repeat(range(len(sizes)), sizes))
    ends = [gap_intervals(rng.random(sizes.sum()) < rates.repeat(sizes), groups) for _ in range(600)]
    covered = np.mean([(low <= truth) & (truth <= high) for low, high in ends], 0)
    assert covered.min() > 0.92 and covered.max() < 0.985
    p = np.array([permutation_test(rng.binomial(sizes, 0.2), sizes, 199, seed).p for seed in range(1000)])
    assert 0.03 < np.mean(p <= 0.05) < 0.07


def test_two_groups_with_identical_predictions_show_no_gap():
    flagged, group = np.tile(np.arange(500) < 70, 2), np.repeat(["a", "b"], 500)
    panel = Panel(np.zeros(1000), {"team": group}, draws=300)
    errors = panel.errors(flagged)
    assert np.quantile(figures(panel, errors)["aab"][1:], 0.025) > 0  # the trap: an absolute gap is never 0
    signed = estimate(gaps_to_rest(panel, errors, "team")[:1], panel.authors)
    assert signed.low < 0 < signed.high and signed.p == 1
    assert permutation_test([70, 70], [500, 500]).p == 1


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.5))
def test_holm_rejects_what_the_step_down_procedure_does(p, level):
    rejected = 0
    while rejected < len(p) and sorted(p)[rejected] * (len(p) - rejected) <= level:
        rejected += 1
    assert sorted(np.array(p)[holm(p) <= level]) == sorted(p)[:rejected]


@given(st.integers(0, 10_000), st.integers(1, 40))
def test_a_panel_agrees_with_evaluate_even_where_figures_are_undefined(seed, size):
    rng = np.random.default_rng(seed)
    label, flagged = rng.integers(2, size=(2, size))
    groups = {"a": rng.choice(["x", "y", "z", None], size), "b": rng.choice(["x", None], size)}
    groups = groups if seed % 3 == 0 else {"a": groups["a"]}
    panel, expected = Panel(label, groups), evaluate(label, flagged, groups)
    expected |= {f"gap_{name}": gap for name, gap in expected["fped"].items()}
    for name, values in figures(panel, panel.errors(flagged)).items():
        assert values[0] == pytest.approx(np.nan if expected[name] is None else expected[name], nan_ok=True)


@pytest.mark.parametrize("digits", [0, 1, 6])
@pytest.mark.parametrize("fpr", [0.01, 0.3, 1.0])
def test_matched_fpr_in_a_draw_equals_repeating_the_rows(digits, fpr):
    rng = np.random.default_rng(digits)
    label, group, score = rng.integers(2, size=300), rng.integers(3, size=300), rng.random(300).round(digits)
    panel = Panel(label, {"g": group}, draws=3)
    panel.weights = rng.integers(1, 5, panel.weights.shape).astype("f4")
    panel.weights[score > 0.5, 1] = 1  # a draw that has to look further down the ranking
    panel.totals = panel.sums(np.arange(300), panel.weights)
    for draw, found in enumerate(aab_at_fpr(panel, score, fpr)):
        rows = np.repeat(np.arange(300), panel.weights[:, draw].astype(int))
        repeated = Panel(label[rows], {"g": group[rows]})
        expected = figures(repeated, repeated.errors(flags_at_fpr(label[rows], score[rows], fpr)))
        assert (expected["fpr"][0], expected["aab"][0]) == pytest.approx((fpr, found), abs=1e-6)


def test_resampling_authors_covers_where_treating_rows_as_independent_does_not():
    author, misses = np.repeat(np.arange(80), 10), []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        flagged = rng.random(800) < rng.beta(0.5, 1.5, 80)[author]
        panel = Panel(np.zeros(800), {"g": author % 2}, author, draws=100, seed=seed)
        ours = estimate(gaps_to_rest(panel, panel.errors(flagged), "g")[:1], panel.authors)
        low, high = gap_intervals(flagged, from_column(author % 2))
        misses.append([ours.p < 0.05, not low[0] <= 0 <= high[0]])
    by_authors, by_rows = np.mean(misses, axis=0)
    assert 0.02 < by_authors < 0.08 and by_rows > 0.2


@pytest.mark.parametrize("seeds", [2, 3, 10])
@pytest.mark.parametrize("seed_noise", [0.1, 1, 10])
def test_the_paired_interval_holds_whichever_noise_dominates(seeds, seed_noise):
    rng, missed = np.random.default_rng(seeds), 0
    for _ in range(600):
        observed = 3 + rng.normal() + rng.normal(0, seed_noise, (seeds, 1))
        found = estimate(observed + np.r_[0, rng.normal(size=100)], authors=1000)
        missed += not found.low <= 3 <= found.high
        assert (found.p < 0.05) == (not found.low <= 0 <= found.high)
    assert missed / 600 < 0.07


@pytest.mark.parametrize(("biases", "seeds"), [((0, 0), 1), ((0, 0), 3), ((0.5, 0), 1), ((0.5, 0.2), 3)])
def test_a_difference_in_aab_at_matched_fpr_is_covered_even_when_a_method_has_no_gap(biases, seeds):
    def study(number, draws):
        rng = np.random.default_rng(number)
        group, difficulty = np.arange(600) % 2, rng.normal(size=600)
        panel = Panel(np.zeros(600), {"g": group}, draws=draws, seed=number)
        views = [difficulty + rng.normal(0, 0.5, 600) + bias * group for bias in biases]
        first, second = (
            [aab_at_fpr(panel, v + rng.normal(0, 0.2, 600), 0.2) for _ in range(seeds)] for v in views
        )
        return np.subtract(first, second)

    truth = np.mean([study(1000 + i, 0) for i in range(200)])
    intervals = [estimate(study(i, 60), 600) for i in range(150)]
    assert np.mean([found.low <= truth <= found.high for found in intervals]) > 0.91


def test_nothing_is_claimed_without_evidence():
    assert np.isnan(estimate([[1.0, 1.0, 1.0]], authors=1).p)
    assert np.isnan(estimate([[np.nan] * 3], authors=9).low)
    assert np.isnan(wilcoxon_over_orders([], [])) and np.isnan(wilcoxon_over_orders([np.nan, 1], [0, 0]))
    assert wilcoxon_over_orders([0.3], [0.1]) == 1
