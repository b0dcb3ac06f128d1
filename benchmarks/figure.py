"""Draw nbs/gaps.png, for nbs/results/benchmark.ipynb, from what `python -m benchmarks.mend` measured.

python -m benchmarks.figure
"""

from pathlib import Path

import pandas as pd

from hatedebias.data.benchmark import GROUPS
from hatedebias.reports.printing import plot

ROOT = Path(__file__).parents[1]
METHODS = {"finetune": "No debiasing", "clf+cl": "The paper's CLF with CL", "mend": "Our method, mend"}


def main() -> None:
    found = pd.read_csv(ROOT / "papers/hatedebias/measured/mend.csv").query("rows == 'three quarters'")
    table = 100 * found.pivot(index="figure", columns="model", values="value")
    colours = {group: f"C{i}" for i, groups in enumerate(GROUPS.values()) for group in groups}
    rates = table.loc[list(colours), list(METHODS)]
    with plot(8.5, 2.9, ncols=3, sharex=True, sharey=True) as (figure, panels):
        for axes, (method, title) in zip(panels, METHODS.items()):
            bars = axes.barh(rates.index, rates[method], color=list(colours.values()))
            axes.bar_label(bars, fmt="%.0f", padding=2)
            f1, fpr = table[method][["f1_macro", "fpr"]]
            axes.set_title(f"{title}\nmacro-F1 {f1:.1f}, overall FPR {fpr:.1f}", fontsize=10)
            axes.grid(False)
        panels[0].invert_yaxis()
        panels[0].set_xlim(0, 1.15 * rates.to_numpy().max())
        figure.supxlabel("Harmless posts flagged as abuse, by the author's group (%)", fontsize=10)
    figure.savefig(ROOT / "nbs/gaps.png", dpi=130, metadata={"Software": None})


if __name__ == "__main__":
    main()
