"""Run the audit guide's commands in order, on Gab with toxic-bert's scores, and print what the guide quotes.

python -m benchmarks.audit_guide FOLDER

The folder must be new. The corpus's own labels stand in for whoever labels, and the review changes none.
"""

import argparse
import json
import re
import shlex
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import pandas as pd

from benchmarks.sampling import MODEL, scored
from hatedebias import cli
from hatedebias.data.sessions import load_sessions

GUIDE = Path(__file__).parents[1] / "nbs/guides/audit.ipynb"
QUEUE = 300  # flagged posts that have a label


def blocks(language: str) -> list[str]:
    cells = json.loads(GUIDE.read_text(encoding="utf-8"))["cells"]
    prose = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", prose)


def write_files(posts: pd.DataFrame, train: pd.DataFrame) -> None:
    """What the guide's reader starts with. `posts` has every true `label`, and a `score`."""
    queue = posts[posts.score >= 0.5].sample(QUEUE, random_state=0)
    posts[["text"]].assign(label=queue.label.astype("Int64")).to_csv("posts.csv", index_label="id")
    train.to_csv("train.csv", index=False)
    Path("baseline.py").write_text(blocks("python")[0], encoding="utf-8")
    Path("terms.txt").write_text(blocks("text")[0], encoding="utf-8")


def follow(posts: pd.DataFrame, run: Callable[[list[str]], object]) -> None:
    """Give each command's words to `run`, and label the sample as soon as it is drawn."""
    for program, *words in map(shlex.split, "".join(blocks("sh")).splitlines()):
        if program != "hatedebias":
            continue
        run(words)
        if words[0] == "sample":
            sheet = pd.read_csv(file := words[words.index("--out") + 1])
            sheet.assign(label=posts.label[sheet.id].to_numpy()).to_csv(file, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, posts = parser.parse_args().folder, scored("gab")

    def run(words: list[str]) -> None:
        print(f"\n$ hatedebias {shlex.join(words)}", flush=True)
        if words[0] == "predict" and MODEL in words:  # its scores are in the cache
            log = pd.read_csv(words[1], dtype=str, keep_default_na=False)
            log.assign(score=posts.score, prediction=1 * (posts.score >= 0.5)).to_csv(words[-1], index=False)
        else:
            print(f"Exit status {cli.main(words)}")

    train = load_sessions("edos").table[["text", "label"]]
    folder.mkdir()
    with chdir(folder):
        write_files(posts, train)
        follow(posts, run)
        print("\nWith every label of the corpus:")
        posts.to_csv("all_labels.csv", index=False)
        run(["audit", "all_labels.csv"])


if __name__ == "__main__":
    main()
