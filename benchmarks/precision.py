"""What training in bfloat16 gains on this CPU, and what it costs in F1. `choose_precision` rests on it.

The two precisions take turns on the same rows of the benchmark, and are timed in CPU-seconds. Both are scored in
float32, on the development quarter.

    OMP_NUM_THREADS=1 python -m benchmarks.precision [--cases tiny,base] [--seeds 3]
"""

import argparse
import time
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from hatedebias.data.benchmark import Benchmark
from hatedebias.data.catalog import open_data
from hatedebias.evaluation.slices import count
from hatedebias.experiments.config import configure, new_learner, new_stage
from hatedebias.training.loop import train_stage

BASE = {"model": "google-bert/bert-base-uncased", "lr": 1e-4}
# Each case's training rows, scored rows and settings. A case that scores no rows is only timed.
CASES: dict[str, tuple[int, int, dict[str, Any]]] = {
    "tiny": (2048, 0, {}),
    "minilm": (256, 0, {"model": "sentence-transformers/all-MiniLM-L6-v2"}),
    "base-top": (256, 0, {**BASE, "layer": 2, "train_layers": 1}),
    "base": (96, 0, BASE),
    "base-2": (1536, 1000, {**BASE, "layer": 2, "lr": 3e-4}),
}


def measure(data: Benchmark, case: str, precision: str, seed: int) -> dict[str, float]:
    rows, scored, settings = CASES[case]
    train = data.train[data.train["attribute"] == "age"]
    pool = train.groupby("label") if scored else train  # on so few rows, uneven classes teach only one answer
    train = pool.sample(rows // 2 if scored else rows, random_state=seed)
    data = replace(data, train=train.reset_index(drop=True))
    experiment = configure("finetune", data, "quick", "cpu", precision=precision, seed=seed, **settings)
    learner = new_learner(experiment, torch.device("cpu"))
    model, stage = learner.model, new_stage(experiment, (("age",),), learner.model)
    start = time.process_time()
    train_stage(model, learner.strategy, learner.others, stage)
    figures = {"rows a CPU-second": rows / (time.process_time() - start)}
    if scored:
        held = data.held_out["development"].sample(scored, random_state=0)
        flagged = model.score(model.encoder.tokenize(held["text"])) >= 0.5
        figures["macro-F1"] = 100 * float(count(held["label"], flagged).f1_macro)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    options, data = parser.parse_args(), open_data("hatedebias")
    native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    print(f"AVX-512 BF16: {native}; {torch.get_num_threads()} threads; torch {torch.__version__}")
    for case in options.cases.split(","):
        turns = {
            (precision, seed): measure(data, case, precision, seed)
            for seed in range(options.seeds)
            for precision in ("float32", "bfloat16-training")
        }
        table = pd.DataFrame(turns).T.groupby(level=0, sort=False).agg(["median", "min", "max"])
        print(f"\n{case}\n{table.to_string(float_format='%.1f')}", flush=True)


if __name__ == "__main__":
    main()
