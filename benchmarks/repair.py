"""What `debias` does for the harmed slices, on rows that neither it nor the deployed model has seen.

    python -m benchmarks.repair edos gab --seeds 3,4,5 [--successive] [--encoder minilm]

Each run adds its rows to benchmarks/repair.csv, and one that is there already is skipped.
"""

import argparse
import json
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.deployed import RECALL, deploy
from hatedebias import debias
from hatedebias.auditing.probes import run_probes
from hatedebias.auditing.text_slices import rebuild
from hatedebias.evaluation.slices import Slice, Slices, count, from_column, from_masks, join
from hatedebias.models.scorer import Scorer, load_scorer
from hatedebias.repair.training import margins, train_candidates

OPTIONS: dict[str, dict[str, Any]] = {
    "davidson": {"slices": "dialect"},
    "hatedebias": {"attribute": "age,gender,country,ethnicity"},
}
KEY = ["corpus", "encoder", "seed", "call"]


def slices_on(test: pd.DataFrame, out: Path) -> Slices:
    """The slices that have been repaired in `out`."""
    stored = json.loads((out / "state.json").read_text(encoding="utf-8"))["slices"]
    parts = [rebuild([Slice.of(one) for one in stored if not one["column"]], test["text"].tolist())]
    for one in stored:
        if one["column"]:
            groups = from_column(test[one["column"]], one["column"])
            parts.append(groups.pick([groups.names.index(one["name"])]))
    return join(len(test), parts)


def measure(scorer: Scorer, test: pd.DataFrame, slices: Slices, language: str | None) -> dict[str, Any]:
    """Rates at 75% recall, and recall and F1 at the model's own threshold. With a `language`, the probes too."""
    label, margin = test["label"].to_numpy(), margins(scorer, test["text"].tolist())
    cut = -np.quantile(-margin[label == 1], RECALL, method="inverted_cdf")  # the highest with that recall
    own = count(label, margin >= 0)
    inside, rest = (count(label, margin >= cut, s) for s in (slices, from_masks({"": ~slices.mask()}, "")))
    figures = {"slices": len(slices), "slices_fpr": np.nanmean(inside.fpr), "rest_fpr": rest.fpr[0]}
    figures |= {"fpr": count(label, margin >= cut).fpr, "slices_recall": np.nanmean(inside.recall)}
    figures |= {"own_recall": own.recall, "own_f1_macro": own.f1_macro}
    if language:
        found = run_probes(
            lambda texts: expit(margins(scorer, texts) - cut),
            0.5,
            test["text"][:1000].tolist(),
            None,
            language,
        )
        for probe, name in PROBES:
            figures[f"{probe}_{name}"] = getattr(getattr(found, probe), name, None)
    return figures


PROBES = [("templates", "harmless_flagged"), ("templates", "abusive_flagged"), ("swaps", "flipped")]
PROBES += [("hatecheck", "harmless_flagged"), ("hatecheck", "hateful_flagged")]


def one_call(
    folder: Path, name: str, test: pd.DataFrame, probes: bool, **settings: Any
) -> Iterator[dict[str, Any]]:
    """The default call, and the two controls that it trained."""
    seen: list[Any] = []

    def watched(scorer: Scorer, *args: Any) -> Any:
        seen.extend([scorer, train_candidates(scorer, *args)])
        return seen[-1]

    out, started = folder / "fixed", time.process_time()
    with patch.object(import_module("hatedebias.repair.debias"), "train_candidates", watched):
        result = debias(
            folder / "log.csv", folder / "model", out, overwrite=True, **OPTIONS.get(name, {}), **settings
        )
    print(result, flush=True)
    about = {key: result.metrics[key] for key in ("outcome", "shipped")} | {
        "cpu_seconds": round(time.process_time() - started)
    }
    slices, language = slices_on(test, out), ("pt" if name == "told_br" else "en") if probes else None
    for model, candidate in seen[1][0].items() if seen else ():
        yield {"model": model, **about, **measure(candidate.restore(seen[0]), test, slices, language)}


def successive(folder: Path, test: pd.DataFrame, **settings: Any) -> Iterator[dict[str, Any]]:
    """Three calls on the same log, for three slices in turn. Every row is measured on the first."""
    models, outcomes = [folder / "model"], [dict[str, str]()]
    for name in ("women", "swearing", "Jews" if folder.name.startswith("gab") else "men"):
        result = debias(
            folder / "log.csv", models[-1], folder / name, slices=name, overwrite=True, **settings
        )
        print(result, flush=True)
        models.append(result.model)
        outcomes.append({key: result.metrics[key] for key in ("outcome", "shipped")})
    first = slices_on(test, folder / "women")
    for step, (model, about) in enumerate(zip(models, outcomes)):
        yield {"model": f"after {step}", **about, **measure(load_scorer(model), test, first, None)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--seeds", default="3,4,5")
    parser.add_argument("--encoder", default="tiny", choices=["tiny", "minilm"])
    parser.add_argument("--successive", action="store_true", help="three calls in turn, in place of one")
    parser.add_argument("--no-probes", action="store_true")
    parser.add_argument("--work", type=Path, default=Path("runs/repair"), help="folder for the models")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "repair.csv")
    o = parser.parse_args()
    for name in o.corpora:
        for seed in map(int, o.seeds.split(",")):
            key = dict(zip(KEY, (name, o.encoder, seed, "successive" if o.successive else "one")))
            if o.out.is_file() and (pd.read_csv(o.out)[KEY] == pd.Series(key)).all(axis=1).any():
                continue
            deploy(folder := o.work / f"{name}-{o.encoder}-{seed}", name, o.encoder, seed)
            test = pd.read_csv(
                folder / "test.csv",
                keep_default_na=False,
                na_values=dict.fromkeys(OPTIONS["hatedebias"]["attribute"].split(","), ""),
            )
            settings = {"seed": seed}
            rows = (
                successive(folder, test, **settings)
                if o.successive
                else one_call(folder, name, test, not o.no_probes, **settings)
            )
            table = pd.DataFrame([key | row for row in rows])
            print(table.drop(columns=KEY).round(3).to_string(index=False), flush=True)
            pd.concat([*([pd.read_csv(o.out)] if o.out.is_file() else []), table]).to_csv(
                o.out, index=False, float_format="%.5g"
            )


if __name__ == "__main__":
    main()
