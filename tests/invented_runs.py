"""A store of made-up scores with known answers, for testing and timing reports without training."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from hatedebias.experiments.options import Settings
from hatedebias.store.runs import FORMAT, Store
from hatedebias.support.files import digest


def invented_rows(
    count: int = 1500, attributes: Sequence[str] = ("age", "gender", "country"), seed: int = 0
) -> pd.DataFrame:
    "Held-out rows, as the store keeps them."
    rng = np.random.default_rng(seed)
    groups = {attribute: rng.choice(["one", "other"], count) for attribute in attributes}
    return pd.DataFrame(
        {"id": range(count), "label": rng.integers(2, size=count), "author": range(count), **groups}
    )


def _scores(
    rows: pd.DataFrame, path: Sequence[Sequence[str]], key: str, traits: Mapping[str, float]
) -> np.ndarray:
    logit = (
        3.0 * rows["label"].to_numpy() - 2 + np.random.default_rng(0).normal(size=len(rows)) + traits["shift"]
    )
    since = {attribute: len(path) - 1 - i for i, stage in enumerate(path) for attribute in stage}
    for attribute in rows.columns[3:]:
        left = 1 - (1 - traits["forgets"]) ** since[attribute] if attribute in since else 1
        logit += traits["bias"] * left * (rows[attribute] == rows[attribute].min()).to_numpy()
    return expit(logit + np.random.default_rng(int(key, 16)).normal(0, 0.2, len(rows))).astype(np.float32)


def invent(
    store: str | Path,
    method: str,
    *,
    rows: pd.DataFrame | None = None,
    orders: Sequence[Sequence[str]] | None = None,
    seeds: Sequence[int] = (0,),
    joint: bool = False,
    bias: float = 0.8,
    forgets: float = 0.5,
    shift: float = 0,
    config: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> None:
    """Write made-up runs of `method` into `store`: every order unless `orders` lists some, or one joint stage.

    The model raises the logit of each attribute's first group by `bias`. A stage removes that for its own attribute,
    and every later stage lets the share `forgets` of it return. `shift` moves all logits, which changes the FPR and
    not the ranking. `overrides` are the settings that the run changed, and `config` replaces anything else it records.
    """
    rows, into = invented_rows() if rows is None else rows, Store(Path(store))
    attributes, data_digest = list(rows.columns[3:]), digest(rows.to_json())
    settings = asdict(Settings(model="none", precision="float32")) | overrides
    base = {"data": "invented", "data_digest": data_digest, "attributes": attributes, "method": method}
    base |= {"parts": [part.partition("-")[0] for part in method.split("+")], "preset": "quick"}
    base |= {"revision": settings["model"], "code": "1"}
    into.save_rows(data_digest, settings["split"], rows.assign(text=""))
    for order, seed in product(orders or ([attributes] if joint else list(permutations(attributes))), seeds):
        asked = {
            "settings": settings | {"seed": seed},
            "overrides": overrides | ({"seed": seed} if seed else {}),
        }
        described = {**base, **asked, **(config or {})}
        stages = [list(order)] if joint else [[attribute] for attribute in order]
        keys = [digest(described, stages[: i + 1]) for i in range(len(stages))]
        for i, key in enumerate(keys):
            if not (folder := into.stage(key).path).exists():
                folder.mkdir(parents=True)
                traits = {"bias": bias, "forgets": forgets, "shift": shift}
                np.save(folder / "scores.npy", _scores(rows, stages[: i + 1], key, traits))
        record = {"format": FORMAT, "config": described, "order": order, "stages": stages, "keys": keys}
        (folder := into.root / "results" / keys[-1]).mkdir(parents=True, exist_ok=True)
        (folder / "run.json").write_text(json.dumps({**record, "finished": datetime.now(UTC).isoformat()}))
