"""Train what the HateDebias tables lack, and add it to papers/hatedebias/measured/runs.csv.

    python -m benchmarks.hatedebias_tables [TABLE ...] [--preset paper] [--orders four] [--dry-run]

The file is rewritten after each method, and a run that it holds is not trained again. So the work can be
stopped, or carried on from another clone. --again trains the rows that it holds too, and replaces them.
"""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import StringIO
from itertools import permutations
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import pandas as pd
from filelock import FileLock

from hatedebias.evaluation.resampling import aab_at_fpr
from hatedebias.experiments.run import sweep
from hatedebias.reports.printing import published
from hatedebias.reports.runs import measure, panel_of, run_table, sort_runs
from hatedebias.store.runs import Run
from hatedebias.support.files import atomic

ALL = tuple(map("".join, permutations("agce")))
FOUR = ("agce", "geac", "ecga", "caeg")  # each attribute once in each place, and once after each other
TWO = ("agce", "ecga")  # an order and its reverse
BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
HALF: dict[str, Any] = {"precision": "bfloat16"}  # fast on a GPU or with AVX-512 BF16, and slow elsewhere
TOP_LAYER: dict[str, Any] = {"train_layers": 1, **HALF}
KEYS = ["preset", "method", "changed", "seed", "order"]
SAME_FPR = 0.22  # the FPR of CLF with CL at the threshold 0.5


@dataclass(frozen=True)
class Row:
    """A row of a table: `settings` are its changes to the preset."""

    method: str
    orders: Sequence[str] = ALL
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    preset: str = "quick"

    @property
    def changed(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.settings.items()) or "nothing"

    @property
    def joint(self) -> bool:
        return self.method.startswith("mtl")

    def train(self, orders: Sequence[str], **engine: Any) -> list[Run]:
        lengths = None if self.joint else "2,3,4"  # Table 7 needs no further training
        options: dict[str, Any] = {"preset": self.preset, "lengths": lengths, **self.settings, **engine}
        return sweep(self.method, list(orders), [self.seed], **options).runs


def tables(preset: str = "quick") -> dict[str, list[Row]]:
    """Each table's rows. At `quick`, Tables A3 and A4 are cut down to what a CPU can do."""

    def rows(methods: Iterable[str], orders: Sequence[str] = ALL, seed: int = 0, **own: Any) -> list[Row]:
        return [Row(method, orders, own, seed, preset) for method in dict.fromkeys(methods)]

    tests, backbones = published("a6"), published("a3")
    grid = published("a4")[["gamma", "alpha", "sigma"]].to_dict("records")
    changes = [{str(name): value for name, value in point.items() if value != 0.1} for point in grid]
    shared = {
        "5": rows(published("5")["method"]),
        **{name: rows(published("6")["method"]) for name in ("6", "7", "a5")},
        "a1": rows([*published("a1")["method"], "clf-task+cl"]),
        "a2": rows(["clf+cl"]),
        "a6": rows([*tests["method"], *tests["against"]]),
    }
    if preset == "paper":
        return shared | {
            "a3": [
                row for name in backbones["model"].unique() for row in rows(backbones["method"], model=name)
            ],
            "a4": [row for own in changes for row in rows(["clf+cl"], **own)],
        }
    for name in ("a1", "a6"):  # these compare ATC at one weight, whatever the search found for CLF
        shared[name] = [
            replace(row, settings={"alpha": 0.1}) if row.method in ("clf+atc", "clf-nobir+atc") else row
            for row in shared[name]
        ]
    top_layers = [{"model": model, **TOP_LAYER} for model in (BERT, ROBERTA)]
    return shared | {
        "a3": [row for own in top_layers for row in rows(backbones["method"], FOUR, **own)],
        "a4": [row for own in changes if len(own) < 2 for row in rows(["clf+cl"], FOUR, **own)],
        "seeds": [row for seed in (1, 2) for row in rows(["finetune", "er+cl", "clf+cl"], seed=seed)],
        **{
            name: [Row(method, TWO, own, preset="paper") for method in ("finetune", "clf+cl")]
            for name, own in {"base": {"epochs": 1, **HALF}, "top": TOP_LAYER}.items()
        },
    }


def missing(row: Row, have: pd.DataFrame, wanted: Sequence[str]) -> list[str]:
    """The orders of `row`, among `wanted`, that `have` lacks. A joint run has one, whatever its name."""
    done = set(have[KEYS].itertuples(index=False, name=None))
    orders = ["agce"] if row.joint else [o for o in row.orders if o in wanted]
    return [o for o in orders if (row.preset, row.method, row.changed, str(row.seed), o) not in done]


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str) if path.exists() else pd.DataFrame(columns=KEYS)


def add(path: Path, row: Row, runs: Sequence[Run]) -> None:
    """Other rows are kept as they are written, and several commands may add to one file."""
    measured = measure(sort_runs(runs)[0])
    new = run_table(measured).drop(columns="collapsed").assign(method=row.method)
    panel = panel_of(runs[0].rows, runs[0].attributes)
    new["aab_at_22"] = [aab_at_fpr(panel, run.scores[-1], SAME_FPR)[0] for run in measured.sources]
    new.insert(1, "changed", row.changed)
    new = pd.read_csv(StringIO(new.to_csv(index=False, float_format="%.6g")), dtype=str)
    with FileLock(Path(gettempdir()) / "hatedebias_tables.lock"), atomic(path) as partial:
        both = pd.concat([read(path), new]).drop_duplicates(KEYS, keep="last")
        both.sort_values([*KEYS[:-1], "length", "order"]).to_csv(partial, index=False)


def stages(row: Row, orders: Sequence[str]) -> int:
    """Orders that begin alike share those stages."""
    return 1 if row.joint else len({order[:n] for order in orders for n in (1, 2, 3, 4)})


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables())} (default: all)")
    parser.add_argument("--preset", choices=["quick", "paper"], default="quick")
    parser.add_argument("--orders", choices=["all", "four"], default="all")
    parser.add_argument("--methods", help="keep only these rows, with commas")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "papers/hatedebias/measured")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--again", action="store_true", help="replace the rows that the file has")
    parser.add_argument("--dry-run", action="store_true", help="list what is missing, and train nothing")
    given = parser.parse_args(argv)
    plan, path = tables(given.preset), given.out / "runs.csv"
    if unknown := set(given.tables) - plan.keys():
        parser.error(f"no table {min(unknown)}; choose from {', '.join(plan)}")
    rows = {repr(row): row for name in given.tables or plan for row in plan[name]}.values()
    kept = given.methods.split(",") if given.methods else [row.method for row in rows]
    if unknown := set(kept) - {row.method for row in rows}:
        parser.error(f"those tables have no row {min(unknown)}")
    wanted, total = FOUR if given.orders == "four" else ALL, 0
    for row in rows:
        if row.method in kept and (orders := missing(row, read(path)[: 0 if given.again else None], wanted)):
            total += (count := stages(row, orders))
            print(f"{row.method}, seed {row.seed}, changing {row.changed}: {count} stage(s)", flush=True)
            if not given.dry_run:
                add(path, row, row.train(orders, workers=given.workers))
    print(f"{total:,} stage(s) {'missing' if given.dry_run else 'added'}.")


if __name__ == "__main__":
    main()
