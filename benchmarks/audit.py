"""Time an audit of a million rows, and compare a smaller one with fairlearn's MetricFrame.

python benchmarks/audit.py [--rows 1000000] [--small 10000] [--resamples 100]
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from hatedebias.data.demo import demo_posts
from hatedebias.auditing.audit import audit

GROUPS = {"age": 4, "gender": 3, "region": 12, "dialect": 2}


def predictions(rows: int) -> pd.DataFrame:
    """Synthetic scores, a little higher for one dialect, with four attributes."""
    rng = np.random.default_rng(0)
    codes = {name: rng.integers(count, size=rows) for name, count in GROUPS.items()}
    label = (rng.random(rows) < 0.3).astype(int)
    score = 1 / (1 + np.exp(1.5 - 3 * label - 0.3 * codes["dialect"] - rng.normal(0, 1.5, rows)))
    groups = {name: name + pd.Series(values).astype("str") for name, values in codes.items()}
    return pd.DataFrame({"label": label, "score": score, **groups})


def write_files(rows: int, folder: Path) -> None:
    table = predictions(rows)
    table.to_csv(folder / "scores.csv", index=False)
    number = pd.Series(np.arange(rows))
    text = np.resize(demo_posts(5000)["text"].to_numpy(), rows) + " #" + number.astype("str")
    table.assign(text=text, author=number // 10).to_csv(folder / "posts.csv", index=False)


def command(file: Path) -> str:
    """The whole command in a process of its own: start-up, reading, 9,999 resamples and writing."""
    flags = [
        "--score",
        "score",
        "--attributes",
        ",".join(GROUPS),
        "--out",
        str(file.parent / "out"),
        "--quiet",
    ]
    flags += ["--lexicon", "demo"] if file.stem == "posts" else []
    program = str(Path(sys.executable).with_name("hatedebias"))
    mute = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    child = os.posix_spawn(program, [program, "audit", str(file), *flags], os.environ, file_actions=mute)
    _, status, usage = os.wait4(child, 0)
    if status:
        raise SystemExit("The audit failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{time.perf_counter() - start:.1f} s, {peak / 1e9:.2f} GB"


def against_fairlearn(rows: int, resamples: int) -> str:
    """FPR and FNR with intervals, for each attribute alone. The audit also does all its other work."""
    from fairlearn.metrics import MetricFrame, false_negative_rate, false_positive_rate

    table, start = predictions(rows), time.perf_counter()
    ours = audit(table, score="score", attributes=list(GROUPS), resamples=resamples).groups()
    middle = time.perf_counter()
    frames = [
        MetricFrame(
            metrics={"fpr": false_positive_rate, "fnr": false_negative_rate},
            y_true=table["label"],
            y_pred=(table["score"] >= 0.5).astype(int),
            sensitive_features=table[name],
            n_boot=resamples,
            ci_quantiles=[0.025, 0.975],
            random_state=0,
        )
        for name in GROUPS
    ]
    fast, slow = middle - start, time.perf_counter() - middle
    theirs = pd.concat([frame.by_group for frame in frames])
    np.testing.assert_allclose(ours.set_index("group").loc[theirs.index, ["fpr", "fnr"]], theirs, atol=1e-12)
    return f"audit {fast:.2f} s, MetricFrame {slow:.1f} s, {slow / fast:.0f} times faster"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--small", type=int, default=10_000, help="rows in the comparison with fairlearn")
    parser.add_argument("--resamples", type=int, default=100, help="resamples in that comparison")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
            pool.submit(write_files, options.rows, Path(name)).result()
        print(f"{options.rows:,} scores: {command(Path(name, 'scores.csv'))}", flush=True)
        print(f"{options.rows:,} with texts and authors: {command(Path(name, 'posts.csv'))}", flush=True)
    result = against_fairlearn(options.small, options.resamples)
    print(f"{options.small:,} rows, {options.resamples} resamples: {result}")


if __name__ == "__main__":
    main()
