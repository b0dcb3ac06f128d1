"""Measure `mend` beside Fine-tune and CLF with CL on the same encoder, and write papers/hatedebias/measured/mend.csv.

    python -m benchmarks.mend [--orders agce,geac,ecga,caeg] [--seeds 0] [--workers N]

The rows are those that it was not tuned on: three quarters of the official test split, and the re-split's four test
sets without the development quarter. The re-split uses the first order. Finished stages are kept in the run store.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.hatedebias_tables import FOUR
from hatedebias.data.benchmark import FOLDS, GROUPS, is_development, pool, read_release
from hatedebias.data.catalog import open_data
from hatedebias.evaluation.paired import flags_at_rate
from hatedebias.evaluation.resampling import Panel, estimate, figures
from hatedebias.experiments.run import sweep

Scores = Mapping[str, np.ndarray]  # for each method, an array of seeds by orders by rows


def scores(methods: str, data: str, orders: Sequence[str], seeds: Sequence[int], **engine: Any) -> Scores:
    runs = sweep(methods, list(orders), list(seeds), data=data, preset="quick", **engine).runs
    final = {(r.config["method"], r.config["settings"]["seed"], r.order): r.scores[-1] for r in runs}
    return {
        m: np.array([[final[m, seed, order] for order in orders] for seed in seeds])
        for m in methods.split(",")
    }


def drawn(panel: Panel, flags: np.ndarray) -> dict[str, np.ndarray]:
    """Each figure, and each group's FPR, in each of the panel's draws."""
    errors = panel.errors(flags)
    found = {name: figures(panel, errors)[name] for name in ("f1_macro", "fpr", "fnr", "aab")}
    for attribute, cells in panel.cells.items():
        found |= dict(zip(panel.names[attribute], errors[cells] / panel.totals[cells]))
    return found


def compare(rows: pd.DataFrame, scored: Scores) -> Iterator[dict[str, Any]]:
    """Each model's mean figures, and `mend` less that model. The control is Fine-tune at the recall of `mend`."""
    abusive = rows["label"].to_numpy() == 1
    panel = Panel(abusive, dict(rows[list(GROUPS)]), rows["author"], draws=1000)
    flags = {method: own >= 0.5 for method, own in scored.items()}
    flags["control"] = np.array(
        [
            [flags_at_rate(abusive, plain, ours[abusive].mean()) for plain, ours in zip(*seed)]
            for seed in zip(scored["finetune"], flags["mend"])
        ]
    )
    draws = {model: [[drawn(panel, run) for run in seed] for seed in own] for model, own in flags.items()}
    for figure in draws["mend"][0][0]:
        means = {m: np.mean([[run[figure] for run in seed] for seed in d], axis=1) for m, d in draws.items()}
        for model, values in means.items():
            change = estimate(means["mend"] - values, panel.authors)
            found = {
                "value": values[:, 0].mean(),
                "change": change.value,
                "low": change.low,
                "high": change.high,
            }
            yield {"count": len(rows), "model": model, "figure": figure, **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--orders", default=",".join(FOUR))
    parser.add_argument("--seeds", default="0")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "papers/hatedebias/measured")
    given = parser.parse_args()
    orders, seeds = given.orders.split(","), [*map(int, given.seeds.split(","))]
    test = open_data("hatedebias").held_out["test"]
    official = scores("finetune,mend,clf+cl", "hatedebias", orders, seeds, workers=given.workers)
    pooled = pd.concat(open_data(name).held_out["test"] for name in FOLDS)
    folds = [scores("finetune,mend", name, orders[:1], seeds, workers=given.workers) for name in FOLDS]
    resplit = {method: np.concatenate([fold[method] for fold in folds], axis=-1) for method in folds[0]}
    origin = pool(read_release())["origin"][pooled["id"]].to_numpy()
    cases = [
        ("three quarters", test, official, ~is_development(test["author"]), orders),
        ("re-split", pooled, resplit, origin != "development", orders[:1]),
    ]
    lines = [
        {"rows": name, "orders": " ".join(used), "seeds": len(seeds), **line}
        for name, rows, scored, kept, used in cases
        for line in compare(rows[kept], {method: own[..., kept] for method, own in scored.items()})
    ]
    pd.DataFrame(lines).to_csv(given.out / "mend.csv", index=False, float_format="%.5g")


if __name__ == "__main__":
    main()
