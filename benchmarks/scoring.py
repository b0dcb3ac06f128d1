"""Scoring speed against a batched Transformers pipeline, on the benchmark's test tweets.

    python benchmarks/scoring.py MODEL [ROWS]

MODEL is any sequence classifier. The pipeline is given texts sorted by length, which spares it most
of its padding, and the best of three batch sizes counts. Loading is not timed; tokenising is.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import pipeline

from hatedebias.data.release import read_release
from hatedebias.models.scorer import load_scorer


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def main(model: str, rows: str = "4000") -> None:
    texts = read_release()["test"]["text"].tolist()[: int(rows)]
    scorer = load_scorer(model, device="cpu")
    order = np.argsort(scorer.tokenize(texts).lengths, kind="stable")
    classify: Any = pipeline("text-classification", model, device="cpu", top_k=None, truncation=True)
    scorer.score(texts[:32]), classify(texts[:32], batch_size=32)
    print(f"{len(texts):,} tweets, {torch.get_num_threads()} threads")
    ours, scores = timed(partial(scorer.score, texts))
    print(f"hatedebias           {len(texts) / ours:8,.0f} posts/s")
    best = np.inf
    for size in (16, 64, 256):
        seconds, results = timed(partial(classify, [texts[i] for i in order], batch_size=size))
        print(f"pipeline, batch {size:<4} {len(texts) / seconds:8,.0f} posts/s")
        best = min(best, seconds)
    combine = sum if scorer.verdict.kind == "softmax" else max
    theirs = [combine(r["score"] for r in row if r["label"] in scorer.verdict.positive) for row in results]
    print(
        f"{best / ours:.2f} times as fast; scores differ by at most {np.abs(scores[order] - theirs).max():.1e}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
