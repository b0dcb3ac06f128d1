"""Draw the first page's figure, nbs/gaps.png, from what benchmarks/recommended.py measured.

python -m benchmarks.figure
"""

from pathlib import Path

import pandas as pd

from hatedebias.reports.style import plot

ROOT = Path(__file__).parents[1]
METHODS = {"finetune": "No debiasing", "clf+cl": "The paper's CLF with CL", "recommended": "Our method"}


def main() -> None:
    groups, runs = (pd.read_csv(ROOT / f"papers/hatedebias/measured/{n}.csv") for n in ("groups", "beyond"))
    overall = (
        runs.query("data == 'hatedebias' and rows == 'test'").groupby("method")[["f1_macro", "fpr"]].mean()
    )
    cells = groups.assign(flagged=groups["rows"] * groups["fpr"]).groupby(["method", "attribute", "group"])
    rates = 100 * cells["flagged"].sum() / cells["rows"].sum()
    with plot(8.5, 2.9, ncols=3, sharex=True, sharey=True) as (figure, panels):
        for axes, (method, title) in zip(panels, METHODS.items()):
            own, (f1, fpr) = rates[method], 100 * overall.loc[method]
            colours = [f"C{code}" for code in own.index.get_level_values("attribute").factorize()[0]]
            axes.bar_label(
                axes.barh(own.index.get_level_values("group"), own, color=colours), fmt="%.0f", padding=2
            )
            axes.set_title(f"{title}\nmacro-F1 {f1:.1f}, overall FPR {fpr:.1f}", fontsize=10)
            axes.grid(False)
        panels[0].invert_yaxis()
        panels[0].set_xlim(0, 1.15 * rates[list(METHODS)].max())
        figure.supxlabel("Harmless posts flagged as abuse, by the author's group (%)", fontsize=10)
    figure.savefig(ROOT / "nbs/gaps.png", dpi=130, metadata={"Software": None})


if __name__ == "__main__":
    main()
