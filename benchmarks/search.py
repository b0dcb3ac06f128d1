"""The same search for the methods of both papers' tables and their rivals, at `quick`. Prints the winners.

python -m benchmarks.search [--dry-run] [--only posts|sessions] [--factors 0.01,0.1,3] [--orders agce] [--seeds 0]

It carries on where it was interrupted. The winners go under `by_method` in nbs/experiments/settings.ipynb.
"""

import argparse
import json
from typing import Any

from hatedebias.experiments.search import Search, search

POSTS = [
    *(f"{s}+{d}" for s in ("finetune", "mtl", "er", "clf") for d in ("fgm", "pgd", "atc", "cl")),
    *(f"{s}+{d}" for s in ("repina", "tkd", "ird", "idbr") for d in ("atc", "cl")),
    *("finetune", "mtl", "groupdro", "jtt", "mindiff", "fpr-gap"),
]
SESSIONS = ["vanilla", "fc", "de", "idxcb", "idxcb-eb", "idxcb-bf", "idxcb-ef"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--only", choices=["posts", "sessions"])
    parser.add_argument("--source", default="toxichat")
    for name in ("methods", "factors", "orders", "seeds", "workers", "data", "model"):
        parser.add_argument(f"--{name}")
    given = vars(parser.parse_args())
    only, source, methods = (given.pop(name) for name in ("only", "source", "methods"))
    searches: dict[str, dict[str, Any]] = {
        "posts": {"methods": methods or POSTS},
        "sessions": {"methods": methods or SESSIONS, "source": source},
    }
    for name in [only] if only else searches:
        print(found := search(**searches[name], **given), flush=True)
        if isinstance(found, Search):
            changed = {method: changes for method, changes in found.winners.items() if changes}
            print(f"\nby_method for {name}: {json.dumps(changed)}\n", flush=True)


if __name__ == "__main__":
    main()
