"""Run the commands of the repair and ship guides in order, on EDOS with toxic-bert, and print what the guides quote.

    python -m benchmarks.repair_guide FOLDER [--only 3,4] [--timed]

Frozen layers are read from the cache of `benchmarks.repair`. With `--timed` they are not, and each command is timed in
a process of its own. `--only` runs some of the commands, by their numbers, in a folder where the earlier ones have run.
"""

import argparse
import json
import re
import shlex
import subprocess
import time
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.remembering import remembering
from hatedebias import cli
from hatedebias.models import scorer

GUIDES = Path(__file__).parents[1] / "nbs/guides"


def blocks(guide: str, language: str) -> list[str]:
    cells = json.loads((GUIDES / f"{guide}.ipynb").read_text(encoding="utf-8"))["cells"]
    prose = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", prose)


def write_files() -> None:
    """Run the guide's own lines that make the reader's files."""
    exec(blocks("repair", "python")[0], {})


def commands() -> list[list[str]]:
    lines = "".join(block for guide in ("repair", "ship") for block in blocks(guide, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("hatedebias ")]


def run(words: list[str], timed: bool) -> str:
    if timed:
        started = time.monotonic()
        status = subprocess.run(["hatedebias", *words], check=False).returncode
        return f"Exit status {status}, after {time.monotonic() - started:.0f} s"
    split = patch.object(scorer, "load_scorer", partial(scorer.load_scorer, train_layers=1))
    with remembering(), nullcontext() if words[0] in ("debias", "export") else split:
        return f"Exit status {cli.main(words)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", type=lambda numbers: list(map(int, numbers.split(","))))
    parser.add_argument("--timed", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    with chdir(options.folder):
        if not Path("log.csv").exists():
            write_files()
        for number, words in enumerate(commands(), 1):
            if options.only is None or number in options.only:
                print(f"\n{number}$ hatedebias {shlex.join(words)}", flush=True)
                print(run(words, options.timed), flush=True)


if __name__ == "__main__":
    main()
