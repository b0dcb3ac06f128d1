"""Whole commands, start-up included: seconds and peak memory, each in a new process and a new store.

python -m benchmarks.whole [help] [finetune] [frozen] [scale]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

HATEDEBIAS = str(Path(sys.executable).with_name("hatedebias"))
QUICK = [HATEDEBIAS, "run", "--preset", "quick", "--order", "agce", "--quiet"]
COPIES = """
import dataclasses, pandas, hatedebias.data.catalog
data = hatedebias.data.catalog.open_data("hatedebias")
train, test = (pandas.concat([rows] * {}, ignore_index=True) for rows in (data.train, data.held_out["test"]))
more = dataclasses.replace(data, train=train, held_out=dict(test=test))
hatedebias.run("ag", data=more, preset="quick", quiet=True)
"""


def commands(which: str) -> Iterator[tuple[str, list[str]]]:
    if which == "help":
        yield "hatedebias --help", [HATEDEBIAS, "--help"]
    elif which == "finetune":
        yield "quick Fine-tune, plain script", [sys.executable, "-m", "benchmarks.baseline"]
        yield "quick Fine-tune", [*QUICK, "--method", "finetune"]
    elif which == "frozen":
        words = [*QUICK, "--model", "sentence-transformers/all-MiniLM-L6-v2", "--train-layers", "1"]
        yield "MiniLM's top layer, clf+cl, empty cache", words
        yield "MiniLM's top layer, clf+cl, again", words
        yield "MiniLM's top layer, finetune, same cache", [*words, "--method", "finetune"]
    elif which == "scale":
        for copies in (1, 10):
            yield (
                f"quick clf+cl, order ag, {copies} x the rows",
                [sys.executable, "-c", COPIES.format(copies)],
            )
    else:
        sys.exit(__doc__)


def measure(name: str, words: list[str], cache: str) -> None:
    with tempfile.TemporaryDirectory() as store:
        environment = os.environ | {"HATEDEBIAS_RUNS": store, "HATEDEBIAS_CACHE": cache}
        start, process = (
            time.perf_counter(),
            subprocess.Popen(words, env=environment, stdout=subprocess.DEVNULL),
        )
        _, status, used = os.wait4(process.pid, 0)
        seconds, peak = (
            time.perf_counter() - start,
            used.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6),
        )
    if status:
        sys.exit(f"{name} failed")
    print(f"{name:42} {seconds:7.2f} s {used.ru_utime + used.ru_stime:7.1f} CPU s {peak:5.2f} GB", flush=True)


if __name__ == "__main__":
    from hatedebias.data.sources import fetch

    os.environ["HATEDEBIAS_DATA"] = str(fetch("hatedebias")["age.tsv"].parents[1])  # the cache will be empty
    with tempfile.TemporaryDirectory() as empty:
        for which in sys.argv[1:] or ["help", "finetune", "frozen", "scale"]:
            for name, words in commands(which):
                measure(name, words, empty)
