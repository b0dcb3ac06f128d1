"""What a verdict needs, and CLF's drift with the dropout noise taken out."""

import pytest
from invented_runs import invent, invented_rows

from hatedebias.experiments.stages import trial
from hatedebias.reports.comparison import compare
from hatedebias.reports.runs import measure, sort_runs
from hatedebias.store.runs import stored_runs

ROWS = invented_rows(1500, ("age", "gender"))
ORDERS = [("age", "gender"), ("gender", "age")]
BIASED = {"rows": ROWS, "bias": 1.2, "forgets": 1, "seeds": range(3)}


def matched(store):
    (setup,) = sort_runs(stored_runs(store))
    return compare(measure(setup), "reference")[1]["matched"].set_index("method")


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("seeds, verdict", [(1, "inconclusive"), (3, "holds")])
def test_one_seed_decides_nothing(tmp_path, seeds, verdict, joint):
    invent(tmp_path, "reference", **BIASED)
    invent(tmp_path, "fair", rows=ROWS, bias=0, seeds=range(seeds), joint=joint)
    row = matched(tmp_path).loc["fair"]
    assert row.p_holm < 0.05 and row.diff_aab < 0 and row.verdict == verdict


def test_orders_that_disagree_decide_nothing(tmp_path):
    invent(tmp_path, "reference", **BIASED | {"bias": 2})
    for order, bias in zip(ORDERS, (0, 2.3)):
        invent(tmp_path, "uneven", orders=[order], **BIASED | {"bias": bias})
    row = matched(tmp_path).loc["uneven"]
    assert row.p_holm < 0.05 and row.diff_aab < 0 and row.verdict == "inconclusive"


def test_a_narrow_win_holds_alone_and_not_among_many(tmp_path):
    invent(tmp_path, "reference", **BIASED)
    invent(tmp_path, "narrow", **BIASED | {"bias": 0.87})
    assert matched(tmp_path).verdict["narrow"] == "holds"
    for number in range(3):
        invent(tmp_path, f"equal{number}", **BIASED)
    row = matched(tmp_path).loc["narrow"]
    assert row.high_diff_aab < 0 and row.verdict == "inconclusive"


@pytest.mark.parametrize(
    "method, settings",
    [
        ("clf-denoised+cl", {}),
        ("clf-denoised+fgm", {"fast": False}),
        ("clf-denoised", {"train_layers": 1, "precision": "bfloat16"}),
    ],
)
def test_denoised_drift_is_exactly_zero_until_a_weight_moves(method, settings):
    losses = trial(method, "agc", batch_size=256, **settings).losses
    for stage in losses[1:]:
        drift = stage[["generic", "specific"]]
        assert (drift.iloc[0] == 0).all() and (drift.iloc[1:] > 0).all(axis=None)


def test_the_teacher_follows_the_masks_at_every_step():
    noisy, denoised = (
        trial(method, batch_size=256, lr=1e-9).losses[1].generic for method in ("clf", "clf-denoised")
    )
    assert denoised.max() < noisy.min() / 1000
