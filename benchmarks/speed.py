"""Rows a second for training (CLF with CL) and scoring: the product against `benchmarks.baseline`.

Each contender lives in a process of its own, so that its peak memory is its own, and they take turns.
The last case, `serving`, is `benchmarks.scoring`.

    python -m benchmarks.speed [--cases tiny-tweets,base-tweets] [--rounds 3] [--data demo]
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers.utils import logging

from benchmarks import scoring
from benchmarks.baseline import Plain, clf_cl_steps
from hatedebias.data.benchmark import Benchmark
from hatedebias.data.catalog import open_data
from hatedebias.experiments.config import configure, new_learner, new_stage
from hatedebias.experiments.options import PRESETS, Settings
from hatedebias.models.devices import choose_device
from hatedebias.training.loop import train_stage


@dataclass(frozen=True)
class Case:
    """The product trains a whole stage on `rows` rows; the baseline takes `steps` steps. Both score `scored` rows."""

    preset: str
    max_length: int
    batch_size: int
    rows: int
    steps: int
    scored: int


CASES = {
    "tiny-tweets": Case("quick", 32, 32, rows=5819, steps=60, scored=5819),
    "base-tweets": Case("paper", 32, 32, rows=64, steps=2, scored=128),
    "tiny-long": Case("quick", 512, 16, rows=96, steps=3, scored=96),
    "base-long": Case("paper", 512, 2, rows=2, steps=1, scored=4),
}
Work = Callable[[], tuple[int, float]]  # does some, and returns the rows and the matrix-product operations
_work: dict[str, Work] = {}


def operations(lengths: np.ndarray, config: Any, whole_layers: int) -> float:
    """Multiplications and additions in one forward pass's matrix products."""
    width, inner = config.hidden_size, config.intermediate_size
    dense, tokens = 8 * width**2 + 4 * width * inner, lengths.astype(float)
    whole = (dense * tokens + 4 * width * tokens**2).sum()
    first_only = (dense + 4 * width * config.num_attention_heads * tokens).sum()
    return float(whole_layers * whole + (config.num_hidden_layers - whole_layers) * first_only)


def _data(case: Case, name: str) -> Benchmark:
    """Two subsets, of tweets or of long posts."""
    data, rng = open_data(name), np.random.default_rng(0)
    rows = data.train.sample(2 * max(case.rows, case.scored), replace=name == "demo", random_state=0)
    if case.max_length > 32:
        rows["text"] = scoring.joined(data.train["text"], len(rows), rng)
    rows["attribute"] = ["gender"] * case.rows + ["age"] * (len(rows) - case.rows)
    rows["group"] = [data.groups[attribute][rng.integers(2)] for attribute in rows["attribute"]]
    return replace(data, train=rows.reset_index(drop=True))


def _product(case: Case, data: Benchmark) -> None:
    sizes = {"max_length": case.max_length, "batch_size": case.batch_size}
    experiment = configure("clf+cl", data, case.preset, gamma=0, **sizes)  # type: ignore[arg-type]
    learner = new_learner(experiment, choose_device())
    model, config = learner.model, learner.model.encoder.network.config
    stage = new_stage(experiment, (("age",), ("gender",)), model)
    epochs, layers = experiment.settings.epochs, config.num_hidden_layers - 1
    tokens = model.encoder.tokenize(data.train["text"][: case.scored])

    def train() -> tuple[int, float]:  # with the teacher's one pass and a new optimiser
        train_stage(model, learner.strategy, learner.others, stage)
        return epochs * case.rows, (3 * epochs + 1) * operations(
            stage.subsets["gender"].tokens.lengths, config, layers
        )

    _work.update(
        training=train, scoring=lambda: (len(model.score(tokens)), operations(tokens.lengths, config, layers))
    )


def _baseline(case: Case, data: Benchmark) -> None:
    settings, texts = Settings(**PRESETS[case.preset].shared), data.train["text"].tolist()
    model = Plain(settings.model, case.max_length, settings.dropout, split=True).to(choose_device())
    steps = clf_cl_steps(model, model.batches(texts[: case.rows], case.batch_size))
    scored, config = model.batches(texts[: case.scored], 2 * case.batch_size), model.encoder.config

    def count(batches: list[Any], passes: int) -> tuple[int, float]:
        lengths = np.concatenate([np.full(*batch["input_ids"].shape) for batch in batches])
        return len(lengths), passes * operations(lengths, config, config.num_hidden_layers)

    def score() -> tuple[int, float]:
        model.score(scored)
        return count(scored, 1)

    _work.update(
        training=lambda: count(list(islice(steps, case.steps)), 4),
        scoring=score,
        warm=lambda: count([next(steps)], 4),
    )


def _set_up(contender: str, case: Case, data: str) -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    (_product if contender == "product" else _baseline)(case, _data(case, data))


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    def now() -> float:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return time.perf_counter()

    start, result = now(), work()
    return result, now() - start


def _turn(task: str) -> tuple[float, float, float]:
    """Rows a second, operations a second and peak gigabytes."""
    if task == "training" and "warm" in _work:  # the baseline's set-up is not charged to it
        _work.pop("warm")()
    (rows, count), seconds = _timed(_work[task])
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (
        rows / seconds,
        count / seconds,
        (torch.cuda.max_memory_allocated() if torch.cuda.is_available() else host) / 1e9,
    )


def _matrix_rate() -> float:
    """The best rate of a large product, in the precision that the product trains in."""
    device = choose_device()
    size, kind = (8192, torch.bfloat16) if device.type == "cuda" else (2048, torch.float32)
    a, b = torch.randn(2, size, size, dtype=kind, device=device)
    out = torch.empty_like(a)
    return 2 * size**3 / statistics.median(_timed(lambda: torch.mm(a, b, out=out))[1] for _ in range(7))


def measure(name: str, rounds: int, data: str) -> list[dict[str, Any]]:
    case, results, context = CASES[name], [], multiprocessing.get_context("forkserver")
    if torch.cuda.device_count():  # a GPU finishes the CPU's sizes before a clock can see it
        case = replace(case, batch_size=max(16, case.batch_size), rows=2048, steps=32, scored=2048)
    with ProcessPoolExecutor(1, context) as ours, ProcessPoolExecutor(1, context) as theirs:
        pools = {"product": ours, "baseline": theirs}
        for ready in [pool.submit(_set_up, contender, case, data) for contender, pool in pools.items()]:
            ready.result()
        for task in ("scoring", "training"):  # scoring first: peak memory only rises
            turns, peaks = [], []
            for _ in range(rounds):
                turns.append([pool.submit(_turn, task).result() for pool in pools.values()])
                peaks.append(theirs.submit(_matrix_rate).result())
            (rate, used, _), (plain_rate, plain_used, _) = np.median(turns, axis=0)
            peak = statistics.median(peaks)
            results.append(
                {
                    "case": name,
                    "task": task,
                    "rows/s": rate,
                    "baseline rows/s": plain_rate,
                    "ratio": rate / plain_rate,
                }
                | {"GB": turns[-1][0][2], "baseline GB": turns[-1][1][2]}
                | {
                    "% of rate": 100 * used / peak,
                    "baseline % of rate": 100 * plain_used / peak,
                    "GFLOP/s": peak / 1e9,
                }
            )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default=",".join([*CASES, "serving"]))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", default="hatedebias")
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload(["benchmarks.baseline", "transformers.models.bert.modeling_bert"])
    print(f"{choose_device()}, {torch.get_num_threads()} threads, torch {torch.__version__}", flush=True)
    names = options.cases.split(",")
    results = [
        row for name in names if name != "serving" for row in measure(name, options.rounds, options.data)
    ]
    if results:
        print(pd.DataFrame(results).to_string(index=False, float_format="%.2f"), end="\n\n", flush=True)
    if "serving" in names:
        scoring.show(scoring.measure(scoring.MODEL, "NEGATIVE", options.data, options.rounds, None))


if __name__ == "__main__":
    main()
