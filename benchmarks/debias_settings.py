"""Compare settings for `debias` without looking at the rows that it holds out.

    python benchmarks/debias_settings.py MODEL FILE ATTRIBUTE anchor anchor+mindiff,mindiff_weight=5

The rows that `debias` would hold out are dropped. The rest is halved, each half trains in turn, and
the other half's predictions are pooled. Figures are in percent.
"""

import sys
import time

import numpy as np

from hatedebias.data.columns import column, groups, labels
from hatedebias.data.tables import read_table
from hatedebias.evaluation.gaps import evaluate
from hatedebias.models.scorer import load_scorer
from hatedebias.repair.state import assign_parts
from hatedebias.repair.training import choose_methods, repair


def main(model: str, file: str, attribute: str, *candidates: str) -> None:
    table = read_table(file, ["text", "label", attribute])
    rows = table.assign(
        label=labels(column(table, "label")),
        group=groups(column(table, attribute)),
        attribute=attribute,
        author=-1,
        part=assign_parts(table["text"]),
    ).query("part != 'held out'")
    half = rows["text"].factorize()[0] % 2

    def show(name: str, score: np.ndarray, seconds: float) -> None:
        m = evaluate(rows["label"], score >= 0.5, {attribute: rows["group"]}, score)
        figures = {"gap": m["fped"][attribute], "F1": m["f1_macro"], "FPR": m["fpr"], "recall": 1 - m["fnr"]}
        print(
            *(f"{k} {100 * v:5.1f}" for k, v in figures.items()),
            f"{seconds:3.0f} s",
            name,
            sep="  ",
            flush=True,
        )

    show("incoming model", load_scorer(model).score(rows["text"]), 0)
    for candidate in candidates:
        method, *settings = candidate.split(",")
        score, started = np.zeros(len(rows)), time.perf_counter()
        for judged in (half == 0, half == 1):
            scorer = load_scorer(model)
            recipe, methods = choose_methods(method, dict(s.split("=") for s in settings))
            repair(scorer, rows[~judged], [attribute], methods, recipe)
            score[judged] = scorer.score(rows["text"][judged])
        show(candidate, score, time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
