"""The time, memory and macro-F1 of one `quick` ID-XCB split, beside TF-IDF and logistic regression.

python benchmarks/idxcb.py [--source toxichat] [--method idxcb]

The command runs in a process of its own with an empty store. Download the corpus and the encoder first.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline

from hatedebias.data.benchmark import make_folds
from hatedebias.data.sessions import load_sessions

BASELINES = {
    "TF-IDF, default settings": ({}, {}),
    "TF-IDF, log counts, C=10, balanced": ({"sublinear_tf": True}, {"C": 10, "class_weight": "balanced"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="toxichat")
    parser.add_argument("--method", default="idxcb")
    given = parser.parse_args()
    flags = f"--method {given.method} --folds 1 --preset quick --device cpu --workers 0 --quiet --json"
    command = [str(Path(sys.executable).with_name("hatedebias")), "idxcb", "--source", given.source]
    with tempfile.TemporaryDirectory() as store:
        start, environment = time.perf_counter(), {**os.environ, "HATEDEBIAS_RUNS": store}
        printed = subprocess.check_output([*command, *flags.split()], env=environment)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{given.source}, one split: {seconds:.0f} s, {peak / 1e9:.2f} GB")
    for name, figures in json.loads(printed)["variants"].items():
        print(f"{name:36} macro-F1 {100 * figures['pooled']['f1_macro']:.1f}")
    folds = make_folds(load_sessions(given.source).table)
    for name, (words, regression) in BASELINES.items():
        model, f1 = make_pipeline(TfidfVectorizer(**words), LogisticRegression(**regression)), []
        for train, test in folds:
            predicted = model.fit(train["text"], train["label"]).predict(test["text"])
            f1.append(100 * f1_score(test["label"], predicted, average="macro"))
        print(f"{name:36} macro-F1 {f1[0]:.1f} (mean of five folds: {sum(f1) / 5:.1f})")


if __name__ == "__main__":
    main()
