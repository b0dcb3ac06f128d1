"""Draw the first page's picture of a repair, nbs/repair.png, from benchmarks/repair.csv.

python -m benchmarks.repair_figure
"""

from pathlib import Path

import numpy as np
import pandas as pd

from hatedebias.reports.printing import plot

ROOT = Path(__file__).parents[1]
MODELS = {
    "deployed": ("toxic-bert", "0.65"),
    "plain": ("Plain fine-tuning", "C1"),
    "network": ("Repaired network", "C2"),
    "patch": ("Patch, from scores alone", "C0"),
}
RATES = {"slices_fpr": "Harmed slices", "rest_fpr": "The rest", "fpr": "All"}


def main() -> None:
    runs = pd.read_csv(ROOT / "benchmarks/repair.csv").query("seed < 3 and case in ['patch', 'network']")
    names = {
        "patch deployed": "deployed",
        "network control": "plain",
        "network repair": "network",
        "patch repair": "patch",
    }
    runs["model"] = (runs["case"] + " " + runs["model"]).map(names)
    means = 100 * runs.groupby(["corpus", "model"])[list(RATES)].mean()
    with plot(8, 3, ncols=2, sharey=True) as (figure, axes):
        for ax, (corpus, title) in zip(axes, {"edos": "EDOS", "gab": "Gab"}.items()):
            for i, (model, (label, colour)) in enumerate(MODELS.items()):
                bars = ax.bar(
                    np.arange(3) + 0.22 * (i - 1.5), means.loc[corpus, model], 0.21, label=label, color=colour
                )
                ax.bar_label(bars, fmt="%.0f")
            ax.set(
                title=f"{title}, at 75% recall", xticks=range(3), xticklabels=RATES.values(), ylim=(0, 100)
            )
            ax.grid(False, axis="x")
        axes[0].set_ylabel("Harmless posts flagged, %")
        axes[1].legend(framealpha=1)
        figure.savefig(ROOT / "nbs/repair.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
