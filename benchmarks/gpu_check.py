"""Does a GPU give the CPU's results, survive a kill, and beat a plain Transformers loop? About ten minutes.

Without a GPU the CPU stands in, on a smaller speed test. That checks this script, and says nothing about any GPU.
The exit status is 1 if a check of results fails. Speed is reported and not judged.

    python -m benchmarks.gpu_check [--device cuda:1] [--only methods,resume,speed]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import LlamaConfig, LlamaModel

from benchmarks.baseline import Plain, clf_cl_steps
from hatedebias import Run, stored_runs
from hatedebias.data.catalog import open_data
from hatedebias.experiments.check import cut_down
from hatedebias.experiments.config import configure, new_learner, new_stage
from hatedebias.experiments.stages import trial
from hatedebias.models.devices import autocast, choose_device
from hatedebias.models.pretrained import DEMO_SIZES, load_network, load_tokenizer, quietly
from hatedebias.training.loop import train_stage

# Every strategy and debiaser once, over the fast path, the ordinary path and frozen layers. Batch
# normalisation magnifies rounding in the demo encoder's nearly equal vectors, so the last two take smaller steps.
METHODS: dict[str, dict[str, Any]] = {
    "finetune+fgm+threshold": {"radius": 0.05, "fast": False},
    "er+pgd+reweight": {"radius": 0.05, "ascent_steps": 2, "train_layers": 1},
    "mtl+mindiff": {"clip": 1.0},
    "er+cl": {"lora": 4, "fast": False},
    "clf+cl+groupdro": {},
    "idbr+atc": {"train_layers": 1},
    "repina+fpr-gap": {},
    "mend": {},
    "agem+ear+leace": {"gamma": 0.5, "ear_weight": 1.0, "clip": 1.0},
    "ird+jtt": {},
    "tkd+fc": {"fc_support": 1},
    "swear-replay+anchor+cap+counterweight": {"train_layers": 1},
    "vanilla+idxcb": {"constraint_share": 0.4, "lr": 3e-4},
    "de": {"episodes": 2, "lr": 3e-4},
}
TOLERANCE = 0.01  # on the mean difference of scores: training magnifies rounding, but a fault does far more
Outcomes = Iterator[tuple[bool | None, str]]


def without_dropout(folder: Path) -> str:
    """The demo encoder with no dropout, whose masks would differ between devices."""
    network = load_network("demo")
    network.config.hidden_dropout_prob = network.config.attention_probs_dropout_prob = 0.0
    with quietly():
        network.save_pretrained(folder)
        load_tokenizer("demo").save_pretrained(folder)
    return str(folder)


def tiny_decoder(folder: Path) -> str:
    """A Llama with random weights, of the demo encoder's size. It has no dropout."""
    tokenizer = load_tokenizer("demo")
    torch.manual_seed(0)
    with quietly():
        LlamaModel(LlamaConfig(vocab_size=len(tokenizer), **DEMO_SIZES)).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return str(folder)


def methods(device: torch.device, folder: Path) -> Outcomes:
    """Each method gives the CPU's scores in float32; and the same bits twice, with dropout, in `auto` precision."""
    data, model = cut_down(open_data("demo"), 256), without_dropout(folder / "encoder")
    on_a_decoder = {"model": tiny_decoder(folder / "decoder"), "radius": 0.05}
    for method, own in [*METHODS.items(), ("clf+fgm", on_a_decoder)]:
        exact = {"data": data, "model": model, "dropout": 0, "precision": "float32", **own}
        other = (
            {"fast": not own.get("fast", True)} if device.type == "cpu" else {}
        )  # so that it rounds otherwise
        here, there = trial(method, "ag", **exact), trial(method, "ag", device=str(device), **exact | other)
        once, again = (trial(method, "ag", device=str(device), data=data, **own) for _ in range(2))
        apart, same = (
            np.abs(np.subtract(here.scores, there.scores)).mean(),
            np.array_equal(once.scores, again.scores),
        )
        repeat = "repeats bit for bit" if same else "DOES NOT REPEAT"
        name = method + " on a decoder" * (own is on_a_decoder) + " with adapters" * ("lora" in own)
        yield bool(apart < TOLERANCE and same), f"{name}: {apart:.1e} from the CPU's scores; {repeat}"


def resume(device: torch.device, folder: Path) -> Outcomes:
    """A run that is killed after its first stage, and started again, ends with the bits of one left alone."""
    flags = f"run --order agce --method clf+cl --data demo --model demo --preset quick --epochs 2 --device {device}"
    command = [
        sys.executable,
        "-c",
        "from hatedebias.cli import main; raise SystemExit(main())",
        *flags.split(),
    ]

    def start(store: str) -> "subprocess.Popen[bytes]":
        environment = os.environ | {"HATEDEBIAS_RUNS": str(folder / store)}
        return subprocess.Popen([*command, "--quiet"], env=environment, stdout=subprocess.DEVNULL)

    def runs(store: str) -> list[Run]:
        with patch.dict(os.environ, HATEDEBIAS_RUNS=str(folder / store)):
            return list(stored_runs())

    with start("killed") as process:
        while process.poll() is None and not any((folder / "killed").glob("stages/*/weights.*")):
            time.sleep(0.02)
        process.kill()
    if runs("killed") or start("killed").wait() or start("whole").wait():
        yield False, "the run failed, or finished before it could be killed"
        return
    same = np.array_equal(runs("killed")[0].scores, runs("whole")[0].scores)
    yield same, f"killed and resumed: {'the same' if same else 'OTHER'} bits as a run left alone"


def _rate(work: Callable[[], int], device: torch.device) -> float:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    start, rows = now(), work()
    return rows / (now() - start)


def speed(device: torch.device, folder: Path) -> Outcomes:
    """A second stage of CLF with CL, in turns with the plain loop. The first turn of each is a warm-up."""
    preset, count = ("quick", 256) if device.type == "cpu" else ("paper", 1472)
    data = cut_down(open_data("demo"), count)
    experiment = configure("clf+cl", data, preset, str(device), gamma=0)
    settings, learner = experiment.settings, new_learner(experiment, device)
    stage = new_stage(experiment, (("age",), ("gender",)), learner.model)
    with quietly():
        plain = Plain(settings.model, settings.max_length, settings.dropout, split=True).to(device)
    batches = plain.batches(list(stage.subsets["gender"].text), settings.batch_size)
    steps, rows = clf_cl_steps(plain, batches), count * settings.epochs
    plain.encoder.forward = autocast(settings.precision, device, training=True)(plain.encoder.forward)

    def ours() -> int:
        train_stage(learner.model, learner.strategy, learner.others, replace(stage, notes={}))
        return rows

    def theirs() -> int:
        return sum(len(batch["input_ids"]) for batch in islice(steps, len(batches) * settings.epochs))

    product, baseline = np.median(
        [[_rate(work, device) for work in (ours, theirs)] for _ in range(4)][1:], axis=0
    )
    what = f"{settings.model} in {settings.precision}, on demo posts"
    yield (
        None,
        f"{what}: {product:,.0f} rows a second against {baseline:,.0f}, or {product / baseline:.2f} times",
    )


def main() -> int:
    checks = {"methods": methods, "resume": resume, "speed": speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", default=",".join(checks))
    options, failed = parser.parse_args(), 0
    device = choose_device(options.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    where = "NO GPU WAS TESTED: the CPU stood in" if device.type == "cpu" else f"On {name}"
    print(f"{where}, with torch {torch.__version__}.", flush=True)
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, HATEDEBIAS_CACHE=folder):
        for check in options.only.split(","):
            for passed, line in checks[check](device, Path(folder)):
                print(
                    f"{'measured' if passed is None else 'ok' if passed else 'FAILED':<9}{line}", flush=True
                )
                failed += passed is False
    print(f"{where}. Checks that failed: {failed}.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
