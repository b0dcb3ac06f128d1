"""Draw the first page's figure, nbs/gaps.png, from papers/hatedebias/measured.

    python -m benchmarks.figure [--measure]

--measure first trains the two baselines on the encoder of `recommended`, over four orders, and writes one_encoder.csv.
Until that file exists, the baselines are the single runs of BERT-Tiny that benchmarks/recommended.py made.
"""

import sys
from pathlib import Path

import pandas as pd

from hatedebias.reports.style import plot

ROOT = Path(__file__).parents[1]
ONE_ENCODER = ROOT / "papers/hatedebias/measured/one_encoder.csv"
METHODS = {"finetune": "No debiasing", "clf+cl": "CLF with CL", "recommended": "Our method"}


def measure() -> None:
    from benchmarks.recommended import FROZEN, runs

    lines = [
        {"method": run.config["method"], "order": run.order, **group, "overall_fpr": run.metrics["fpr"]}
        | {name: run.metrics[name] for name in ("f1_macro", "aab")}
        for run in runs("finetune,clf+cl", "agce,geac,ecga,caeg", **FROZEN)
        for group in run.groups().reset_index().rename(columns={"harmless": "rows"}).to_dict("records")
    ]
    pd.DataFrame(lines).to_csv(ONE_ENCODER, index=False, float_format="%.5g")


def main() -> None:
    groups, runs = (pd.read_csv(ONE_ENCODER.with_name(f"{name}.csv")) for name in ("groups", "beyond"))
    overall = (
        runs.query("data == 'hatedebias' and rows == 'test'").groupby("method")[["f1_macro", "fpr"]].mean()
    )
    encoders = dict.fromkeys(METHODS, "BERT-Tiny") | {"recommended": "MiniLM"}
    if ONE_ENCODER.exists():
        same, encoders = pd.read_csv(ONE_ENCODER), dict.fromkeys(METHODS, "MiniLM")
        groups = pd.concat([groups[~groups["method"].isin(same["method"])], same])
        overall.update(same.assign(fpr=same["overall_fpr"]).groupby("method")[["f1_macro", "fpr"]].mean())
    cells = groups.assign(flagged=groups["rows"] * groups["fpr"]).groupby(["method", "attribute", "group"])
    rates = 100 * cells["flagged"].sum() / cells["rows"].sum()
    with plot(8.5, 2.9, ncols=3, sharex=True, sharey=True) as (figure, panels):
        for axes, (method, title) in zip(panels, METHODS.items()):
            own, (f1, fpr) = rates[method], 100 * overall.loc[method]
            colours = [f"C{code}" for code in own.index.get_level_values("attribute").factorize()[0]]
            axes.bar_label(
                axes.barh(own.index.get_level_values("group"), own, color=colours), fmt="%.0f", padding=2
            )
            axes.set_title(
                f"{title} ({encoders[method]})\nmacro-F1 {f1:.1f}, overall FPR {fpr:.1f}", fontsize=10
            )
            axes.grid(False)
        panels[0].invert_yaxis()
        panels[0].set_xlim(0, 1.15 * rates[list(METHODS)].max())
        figure.supxlabel("Harmless posts flagged as abuse, by the author's group (%)", fontsize=10)
    figure.savefig(ROOT / "nbs/gaps.png", dpi=130, metadata={"Software": None})


if __name__ == "__main__":
    if "--measure" in sys.argv[1:]:
        measure()
    main()
