"""The same search for the methods of both papers' tables and their rivals, at `quick`.

python -m benchmarks.search [--dry-run] [--only posts|sessions] [--methods clf+pgd,repina+cl]

Each method's candidates go to papers/PAPER/measured/search.csv. Without --methods, it searches those that
the file lacks. The winners belong under `by_method` in nbs/experiments/options.ipynb, as a test checks.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import pandas as pd

from hatedebias.experiments.config import parse_method
from hatedebias.experiments.folds import with_strategy
from hatedebias.experiments.search import Search, search
from hatedebias.support.files import atomic

POSTS = [
    *(f"{s}+{d}" for s in ("finetune", "mtl", "er", "clf") for d in ("fgm", "pgd", "atc", "cl")),
    *(f"{s}+{d}" for s in ("repina", "tkd", "ird", "idbr") for d in ("atc", "cl")),
    *("finetune", "mtl", "repina", "groupdro", "jtt", "mindiff", "fpr-gap", "clf-denoised+cl"),
]
SESSIONS = ["vanilla", "fc", "de", "idxcb", "idxcb-eb", "idxcb-bf", "idxcb-ef"]
NOT_ADOPTED = ["finetune+fpr-gap"]  # nbs/results/reproduction.ipynb#the-search says why
SEARCHES: dict[str, tuple[str, list[str], dict[str, Any]]] = {
    "posts": ("hatedebias", POSTS, {"orders": "ag"}),
    "sessions": ("idxcb", [*map(with_strategy, SESSIONS)], {"source": "toxichat"}),
}


def file_of(paper: str) -> Path:
    return Path(__file__).parents[1] / "papers" / paper / "measured/search.csv"


def read(paper: str) -> pd.DataFrame:
    return pd.read_csv(file_of(paper)) if file_of(paper).exists() else pd.DataFrame(columns=["method"])


def add(paper: str, found: Search) -> None:
    new, old = found.table.assign(changes=found.table["changes"].map(json.dumps)), read(paper)
    kept = old[~old["method"].isin(new["method"])]
    with atomic(file_of(paper)) as partial:
        pd.concat([kept, new] if len(kept) else [new]).to_csv(partial, index=False, float_format="%.5g")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--only", choices=list(SEARCHES))
    parser.add_argument("--methods", help="search these, with commas, even if the file has them")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    if given.methods and not given.only:
        parser.error("--methods needs --only")
    for name in [given.only] if given.only else SEARCHES:
        paper, planned, options = SEARCHES[name]
        lacking = [method for method in planned if parse_method(method)[0] not in {*read(paper)["method"]}]
        for method in given.methods.split(",") if given.methods else lacking:
            print(
                found := search(method, workers=given.workers, dry_run=given.dry_run, **options), flush=True
            )
            if isinstance(found, Search):
                add(paper, found)


if __name__ == "__main__":
    main()
