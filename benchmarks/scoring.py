"""Serving speed: `hatedebias.load` beside a Transformers pipeline, on tweets and on long posts.

    python -m benchmarks.scoring [--model NAME --model-positive LABELS] [--rounds 3] [--threads N] [--save]

The pipeline gets the best of its batch sizes, once with the posts in file order and once sorted by length.
The contenders then take turns, and each one's median counts. Loading is not timed; tokenising is.
`--save` writes the figures that results/speed shows, in place of those for the same instruction set.
"""

import argparse
import json
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import pipeline

from hatedebias import export, load
from hatedebias.data.catalog import open_data
from hatedebias.models.pretrained import quietly

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MEASURED = Path(__file__).with_name("serving.json")
# Posts timed, posts whose decisions are compared, and the pipeline's batch sizes in file order and sorted.
CASES = {
    "tweets": (128, 1000, (2, 4, 8, 16, 32), (8, 16, 32, 64)),
    "long posts": (8, 60, (1, 2, 8), (1, 2, 4)),
}


def joined(tweets: pd.Series, count: int, rng: np.random.Generator) -> list[str]:
    """Long posts of 12 to 36 tweets in a row, so that about half reach 512 tokens."""
    return [" ".join(tweets.sample(n, random_state=rng)) for n in rng.integers(12, 37, count)]


def in_turns(
    works: Mapping[Any, Callable[[], Any]], rounds: int, clock: Callable[[], float]
) -> dict[Any, float]:
    """Each one's median seconds."""
    seconds: dict[Any, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            start, _ = clock(), work()
            seconds[name].append(clock() - start)
    return {name: statistics.median(turns) for name, turns in seconds.items()}


def bulk(
    name: str, posts: list[str], classify: Any, ours: dict[str, Any], turns: Any, rounds: int
) -> dict[str, Any]:
    timed, _, *sizes = CASES[name]
    lengths = [len(ids) for ids in classify.tokenizer(posts[:timed], truncation=True)["input_ids"]]
    orders = {"pipeline": posts[:timed], "pipeline, sorted": [posts[i] for i in np.argsort(lengths)]}
    works, best = {}, {}
    for (label, texts), tried in zip(orders.items(), sizes):
        seconds = turns({size: partial(classify, texts, batch_size=size) for size in tried}, 1)
        best[label] = min(seconds, key=seconds.get)
        works[label] = partial(classify, texts, batch_size=best[label])
    works |= {label: partial(scorer.score, posts[:timed]) for label, scorer in ours.items()}
    rates = {label: timed / seconds for label, seconds in turns(works, rounds).items()}
    full, rounded = (ours[label].score(posts) for label in ("float32", "ONNX, int8"))
    return {
        "timed": timed,
        "tokens": float(np.mean(lengths)),
        "batch_size": best,
        "posts_a_second": rates,
        "compared": len(posts),
        "unchanged": float(((full >= 0.5) == (rounded >= 0.5)).mean()),
        "mean_change": float(np.abs(full - rounded).mean()),
    }


def one_post(
    posts: list[str], classify: Any, ours: dict[str, Any], turns: Any, rounds: int
) -> dict[str, float]:
    """Milliseconds a post. The bare forward pass is given its tokens ready made."""
    inputs = [classify.tokenizer(post, truncation=True, return_tensors="pt") for post in posts]
    works = {"forward pass": torch.inference_mode()(lambda: [classify.model(**one) for one in inputs])}
    works |= {label: partial(lambda s: [*map(s.score, posts)], scorer) for label, scorer in ours.items()}
    return {label: 1000 * seconds / len(posts) for label, seconds in turns(works, rounds).items()}


def machine() -> dict[str, Any]:
    info = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    return {
        "cpu": name[1] if name else platform.processor(),
        "instructions": "VNNI" if "vnni" in info else "AVX2" if "avx2" in info else platform.machine(),
        "threads": torch.get_num_threads(),
        "versions": {package: version(package) for package in ("torch", "transformers", "onnxruntime")},
    }


def measure(
    model: str, positive: str | None, data: str, rounds: int, threads: int | None, cpu_time: bool = False
) -> dict[str, Any]:
    tweets, rng = open_data(data).held_out["test"]["text"], np.random.default_rng(0)
    ours = {"float32": load(model, positive, device="cpu", threads=threads)}
    with tempfile.TemporaryDirectory() as scratch, quietly():
        classify: Any = pipeline("text-classification", model, device="cpu", truncation=True)
        for label, int8 in (("ONNX", False), ("ONNX, int8", True)):
            folder = export(
                model, Path(scratch, label), format="onnx", int8=int8, model_positive=positive, quiet=True
            )
            ours[label] = load(folder, threads=torch.get_num_threads())
    turns = partial(in_turns, clock=time.process_time if cpu_time else time.perf_counter)
    posts = {
        "tweets": tweets[: CASES["tweets"][1]].tolist(),
        "long posts": joined(tweets, CASES["long posts"][1], rng),
    }
    one_post(posts["tweets"][:2], classify, ours, turns, 1)  # to warm up
    return {
        "model": model,
        "revision": ours["float32"].revision,
        "data": data,
        "clock": "CPU" if cpu_time else "wall",
        "rounds": rounds,
        **machine(),
        "one_post_ms": one_post(posts["tweets"][:16], classify, ours, turns, rounds),
        "bulk": {name: bulk(name, posts[name], classify, ours, turns, rounds) for name in CASES},
    }


def show(found: dict[str, Any]) -> None:
    print(f"{found['model']} on {found['cpu']} ({found['instructions']}), {found['threads']} threads")
    for name, case in found["bulk"].items():
        rates = pd.Series(case["posts_a_second"])
        table = {"posts/s": rates} | {f"times {other}": rates / rates[other] for other in case["batch_size"]}
        print(f"\n{name}, {case['tokens']:.0f} tokens each; best batch sizes: {case['batch_size']}")
        print(pd.DataFrame(table).to_string(float_format="%.2f"))
        print(f"int8 leaves {case['unchanged']:.1%} of {case['compared']:,} decisions unchanged")
    print(
        "\nOne tweet, in milliseconds",
        pd.Series(found["one_post_ms"]).to_string(float_format="%.1f"),
        sep="\n",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--model-positive")
    parser.add_argument("--data", default="hatedebias")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    parser.add_argument("--save", action="store_true")
    o = parser.parse_args()
    positive = o.model_positive or ("NEGATIVE" if o.model == MODEL else None)
    show(found := measure(o.model, positive, o.data, o.rounds, o.threads, o.cpu_time))
    if o.save:
        machines = json.loads(MEASURED.read_text()) | {found["instructions"]: found}
        MEASURED.write_text(json.dumps(machines, indent=1) + "\n")


if __name__ == "__main__":
    main()
