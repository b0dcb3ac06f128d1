"""Time whole audits of up to a million scored posts, and compare a small one with fairlearn's MetricFrame.

python -m benchmarks.audit [--rows 250000,1000000] [--small 10000] [--resamples 100]
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from faker.providers.lorem.en_US import Provider
from simplemma.strategies import DefaultDictionaryFactory

from hatedebias.auditing.audit import audit

GROUPS = {"age": 4, "gender": 3, "region": 12, "dialect": 2}
# A word, the share of posts that hold it, and what it adds to their logit.
PLANTED = [
    ("women", 0.1, 0.5),
    ("Muslims", 0.02, 0),
    ("damn", 0.08, 0.8),
    ("zucchini", 0.005, 1),
    ("🙂", 0.1, 0),
    ("@someone", 0.2, 0),
    ("https://example.org/news", 0.1, 0),
]
FUNCTION_WORDS = "the to and a of I is you that in it for they are this not be on have with but was so just"
COPIES = 0.05  # of the posts
LABELLED = 0.05, 0.01  # of the flagged posts, and of the rest
CASES = {
    "default slices": [],
    "default slices, every post labelled": ["--label", "truth"],
    "--slices none": ["--slices", "none"],
    "--slices none, four attributes": ["--slices", "none", "--attributes", ",".join(GROUPS)],
}
PROGRAM = "import sys; from hatedebias.cli import main; sys.exit(main() or 'torch' in sys.modules)"


def predictions(rows: int, lift: np.ndarray | float = 0) -> pd.DataFrame:
    """Synthetic scores, a little higher for one dialect, with four attributes."""
    rng = np.random.default_rng(0)
    codes = {name: rng.integers(count, size=rows) for name, count in GROUPS.items()}
    label = (rng.random(rows) < 0.3).astype(int)
    score = 1 / (1 + np.exp(1.5 - 3 * label - 0.3 * codes["dialect"] - lift - rng.normal(0, 1.5, rows)))
    groups = {name: name + pd.Series(values).astype("str") for name, values in codes.items()}
    return pd.DataFrame({"label": label, "score": score, **groups})


def vocabulary(rng: np.random.Generator) -> np.ndarray:
    """English words, the commonest first: function words, everyday words, and then 100,000 from a dictionary."""
    dictionary = sorted(word for word in DefaultDictionaryFactory().get_dictionary("en") if word.isalpha())
    rare = [word for word in rng.permutation(dictionary)[:100_000].tolist() if word.islower()]
    everyday = rng.permutation(Provider.word_list).tolist()
    return np.array(list(dict.fromkeys([*FUNCTION_WORDS.split(), *everyday, *rare])), object)


def with_copies(texts: list[str], words: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn some of `texts` into copies of others, half with a word changed and a link. Return each one's source."""
    source = np.arange(len(texts))
    copies = np.flatnonzero(rng.random(len(texts)) < COPIES)
    source[copies] = rng.choice(np.setdiff1d(source, copies)[: 1 + len(copies) // 30], len(copies))
    for row in copies:
        copy = texts[source[row]].split()
        if row % 2:
            copy[rng.integers(len(copy))] = rng.choice(words)
            copy.append(f"https://example.org/{row:x}")
        texts[row] = " ".join(copy)
    return source


def write_posts(rows: int, file: Path) -> None:
    """Posts of 5 to 44 English words with Zipf's frequencies, by authors of whom a few are prolific."""
    rng = np.random.default_rng(1)
    words = vocabulary(rng)
    drawn = (words[(len(words) ** rng.random(n)).astype(int) - 1] for n in rng.integers(5, 45, rows))
    texts, lift = [" ".join(post).capitalize() + "." for post in drawn], np.zeros(rows)
    for word, share, effect in PLANTED:
        for row in np.flatnonzero(rng.random(rows) < share):
            texts[row] += f" {word}"
            lift[row] += effect
    table = predictions(rows, lift)
    source = with_copies(texts, words, rng)
    table[["label", "score"]] = table[["label", "score"]].iloc[source].set_axis(table.index)
    reviewed = rng.random(rows) < np.where(table["score"] >= 0.5, *LABELLED)
    few = table["label"].astype("Int64").where(reviewed)
    author = (rows // 10 * rng.random(rows) ** 3).astype(int)
    table.assign(text=texts, author=author, truth=table["label"], label=few).to_csv(file, index=False)


def command(file: Path, flags: list[str]) -> str:
    """The whole command in a process of its own: start-up, reading, testing and writing."""
    words = [
        sys.executable,
        "-c",
        PROGRAM,
        "audit",
        str(file),
        "--out",
        str(file.parent / "out"),
        "--quiet",
        *flags,
    ]
    mute = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, words, os.environ, file_actions=mute), 0)
    if status:
        raise SystemExit("The audit failed, or imported torch.")
    times = f"{time.perf_counter() - start:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} of CPU)"
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    metrics = json.loads((file.parent / "out/metrics.json").read_text())
    harmed = ", ".join(one["name"] for one in metrics["slices"] if one["harmed"]) or "none"
    lexicon = "" if "words" in metrics else "; WITHOUT the default lexicon, which could not be downloaded"
    return f"{times}, {peak / 1e9:.2f} GB; harmed: {harmed}{lexicon}"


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
    parser.add_argument("--rows", default="250000,1000000", help="sizes, with commas")
    parser.add_argument(
        "--small", type=int, default=10_000, help="rows in the comparison with fairlearn; 0 skips it"
    )
    parser.add_argument("--resamples", type=int, default=100, help="resamples in that comparison")
    parser.add_argument("--cases", type=int, default=len(CASES), help="run only the first so many cases")
    options = parser.parse_args()
    for rows in map(int, options.rows.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
                pool.submit(write_posts, rows, file := Path(folder, "posts.csv")).result()
            for name, flags in list(CASES.items())[: options.cases]:
                print(f"{rows:,} posts, {name}: {command(file, flags)}", flush=True)
    if options.small:
        result = against_fairlearn(options.small, options.resamples)
        print(f"{options.small:,} rows, {options.resamples} resamples: {result}")


if __name__ == "__main__":
    main()
