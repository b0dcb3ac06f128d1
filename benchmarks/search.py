"""The same search for every built-in method at the `quick` preset, on validation rows. Prints the winners.

python -m benchmarks.search [--dry-run] [--only posts|sessions] [--factors 0.01,0.1,3] [--orders agce] [--seeds 0]

It carries on where it was interrupted. The winners are printed as `by_method` in nbs/experiments/settings.ipynb takes them.
"""

import argparse
import json
from typing import Any

from hatedebias.experiments.search import Search, search

STRATEGIES = ("finetune", "mtl", "er", "clf", "repina", "tkd", "ird", "idbr")
DEBIASERS = ("fgm", "pgd", "atc", "cl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--only", choices=["posts", "sessions"])
    parser.add_argument("--source", default="toxichat")
    for name in ("methods", "factors", "orders", "seeds", "workers"):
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
