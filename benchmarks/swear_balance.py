"""Measure `swear-balance` beside the cheap baselines, and write the tables that the results pages read.

python benchmarks/swear_balance.py [FOLDER]

Finished stages are kept in the run store, so an interrupted command carries on. Allow two hours on two cores.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hatedebias.data.benchmark import FOLDS, GROUPS, is_development, pool, read_release
from hatedebias.data.catalog import open_data
from hatedebias.data.lexicon import load_lexicon
from hatedebias.evaluation.gaps import bias_change, evaluate
from hatedebias.evaluation.resampling import Panel, aab_at_fpr, estimate, figures, flags_at_fpr
from hatedebias.experiments.run import sweep
from hatedebias.store.runs import Run

HERE = Path(__file__).parent
# Swear-balance is measured with MiniLM's top layer. The baselines use the preset's encoder.
FROZEN: dict[str, Any] = {"model": "sentence-transformers/all-MiniLM-L6-v2", "train_layers": 1, "lr": 1e-3}
FIGURES = ("f1_macro", "fpr", "fnr", "aab")


def runs(methods: str, orders: str = "agce", **settings: Any) -> list[Run]:
    return sweep(methods, orders, preset="quick", **settings).runs


def ablation() -> list[Run]:
    shared: dict[str, Any] = {"orders": "agce,ecga", "split": "development"}
    more = "swear-balance,swear-balance+intensify,swear-balance+average"
    return [
        *runs(more, plugins=str(HERE / "ideas.py"), **shared, **FROZEN),
        *runs("swear-balance", counterweight=0, **shared, **FROZEN),
        *runs("er+cap+counterweight,swear-replay+counterweight", **shared, **FROZEN),
    ]


def record(run: Run, rows: str, kept: Any = slice(None)) -> dict[str, Any]:
    "A run's settings, and its figures on the rows `kept`."
    table, config = run.rows[kept], run.config
    stages = [evaluate(table["label"], s[kept] >= 0.5, dict(table[run.attributes])) for s in run.scores]
    panel = Panel(table["label"], dict(table[run.attributes]))
    matched = figures(panel, panel.errors(flags_at_fpr(table["label"], run.scores[-1][kept], 0.22)))
    return {
        **{"data": config["data"], "rows": rows, "method": config["method"], "order": run.order},
        **{name: stages[-1][name] for name in FIGURES},
        "bc": bias_change(run.stages, [after["fped"] for after in stages]),
        **{f"gap_{attribute}": gap for attribute, gap in stages[-1]["fped"].items()},
        **{f"{name}_at_22": matched[name][0] for name in ("f1_macro", "aab")},
        **{name: config[name] for name in ("preset", "revision", "code")},
        **config["settings"],
    }


def frontier(run: Run, kept: np.ndarray) -> Iterator[dict[str, Any]]:
    "F1 and AAB as the threshold moves."
    table = run.rows[kept]
    panel = Panel(table["label"], dict(table[run.attributes]))
    for fpr in np.arange(10, 37, 2) / 100:
        found = figures(panel, panel.errors(flags_at_fpr(table["label"], run.scores[-1][kept], fpr)))
        yield {"method": run.config["method"], "fpr": fpr, **{n: found[n][0] for n in ("f1_macro", "aab")}}


def groups(run: Run, swears: np.ndarray) -> pd.DataFrame:
    "Each group's harmless test rows and FPR, with and without swearing."
    rows = run.rows.assign(swears=swears, flagged=run.scores[-1] >= 0.5).query("label == 0")
    long = rows.melt(["swears", "flagged"], list(GROUPS), "attribute", "group")
    cells = long.groupby(["attribute", "group", "swears"])["flagged"].agg(rows="size", fpr="mean")
    return cells.reset_index().assign(method=run.config["method"])


def pooled(folds: list[Run]) -> Iterator[dict[str, Any]]:
    "`swear-balance` less each other method, in AAB at one FPR, over the re-split's four test sets."
    by_method = {
        name: [r for r in folds if r.config["method"] == name]
        for name in ("finetune", "clf+cl", "swear-balance")
    }
    scores = {name: np.concatenate([run.scores[-1] for run in own]) for name, own in by_method.items()}
    rows = pd.concat(open_data(name).held_out["test"] for name in FOLDS)
    seen = pool(read_release())["origin"][rows["id"]].to_numpy() == "development"
    for name, kept in (("all", np.ones(len(rows), bool)), ("without the development quarter", ~seen)):
        table = rows[kept]
        panel = Panel(table["label"], dict(table[list(GROUPS)]), table["author"], draws=1000)
        usual = round(float(np.mean(scores["clf+cl"][kept][table["label"] == 0] >= 0.5)), 2)
        for fpr, method in product((usual, 0.22), scores):
            aab, ours = (aab_at_fpr(panel, scores[m][kept], fpr) for m in (method, "swear-balance"))
            f1 = figures(panel, panel.errors(flags_at_fpr(table["label"], scores[method][kept], fpr)))[
                "f1_macro"
            ]
            change = estimate([ours - aab], panel.authors)
            found = {
                "f1_macro": f1[0],
                "aab": aab[0],
                "change": change.value,
                "low": change.low,
                "high": change.high,
            }
            yield {"rows": name, "count": len(table), "fpr": fpr, "method": method, **found}


def splits() -> Iterator[dict[str, Any]]:
    "Each split's size, and how often it is abusive and swears."
    words = load_lexicon("surge")
    for data in ("hatedebias", "hatedebias-resplit"):
        benchmark = open_data(data)
        for split, rows in {"train": benchmark.train, **benchmark.held_out}.items():
            swears, abusive = words.find(rows["text"]).sum(axis=1) > 0, rows["label"].to_numpy() == 1
            shares = {"abusive_swear": swears[abusive].mean(), "harmless_swear": swears[~abusive].mean()}
            yield {"data": data, "split": split, "rows": len(rows), "abusive": abusive.mean(), **shares}


def main(folder: str | Path = HERE.parent / "papers" / "hatedebias" / "measured") -> None:
    test = open_data("hatedebias").held_out["test"]
    unseen, swears = ~is_development(test["author"]), load_lexicon("surge").find(test["text"]).sum(axis=1) > 0
    official = [
        *runs("tfidf,finetune,clf+cl,threshold,reweight,er+fpr-gap,er+mindiff"),
        *runs("swear-balance", "all", seeds="0,1,2", **FROZEN),
    ]
    folds = []
    for name in FOLDS:
        folds += [*runs("finetune,clf+cl", data=name), *runs("swear-balance", data=name, **FROZEN)]
    others = [
        *ablation(),
        *runs("tfidf,finetune", split="validation"),
        *runs("tfidf", data="hatedebias-resplit"),
        *runs("tfidf,finetune", data="hatedebias-resplit", split="validation"),
        *runs("swear-balance", data="hatedebias-resplit", split="validation", **FROZEN),
    ]
    records = [record(run, "three quarters", unseen) for run in official]
    records += [record(run, run.config["settings"]["split"]) for run in (*official, *folds, *others)]
    curves = pd.DataFrame(point for run in official for point in frontier(run, unseen))
    rates = pd.concat(groups(run, swears) for run in official)
    tables = {
        "beyond": pd.DataFrame(records),
        "frontier": curves.groupby(["method", "fpr"], as_index=False).mean(),
        "groups": rates.groupby(["method", "attribute", "group", "swears"], as_index=False).mean(),
        "resplit": pd.DataFrame(pooled(folds)),
        "splits": pd.DataFrame(splits()),
    }
    for name, table in tables.items():
        table.to_csv(Path(folder) / f"{name}.csv", index=False, float_format="%.5g")


if __name__ == "__main__":
    main(*sys.argv[1:])
