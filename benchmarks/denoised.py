"""Train CLF as it is, with its dropout noise taken out and with no regulariser, at `quick`.

    python -m benchmarks.denoised [--methods clf-denoised+cl] [--seeds 0 1 2] [--orders agce geac] [--again]

Each run is added to papers/hatedebias/measured/denoised.csv, and a run that the file holds is not trained again.
No term of CLF's applies in the first stage, so the three methods share it. Only the last stage is scored.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import gettempdir

import pandas as pd
import torch
from filelock import FileLock
from torch import Tensor

from benchmarks.hatedebias_tables import FOUR, SAME_FPR
from hatedebias.data.benchmark import parse_order
from hatedebias.evaluation.resampling import figures, flags_at_fpr
from hatedebias.experiments.config import Experiment, Learner, configure, new_learner, new_stage
from hatedebias.models.classifier import Classifier, Output
from hatedebias.reports.runs import panel_of
from hatedebias.strategies.clf import SameDropoutTeacher, StoredTeacher, drift, split
from hatedebias.support.files import atomic
from hatedebias.training.loop import train_stage
from hatedebias.training.method import Method
from hatedebias.training.rows import Rows, Stage, StagePath

METHODS = ("clf+cl", "clf-denoised+cl", "clf-nobir+cl")
PUBLISHED = "clf+cl"  # runs.csv has its runs, so it is trained here only for the gauge to read
GAUGED_SEED = 0  # the gauge is slow
KEYS = ["method", "seed", "order"]
FILE = Path(__file__).parents[1] / "papers/hatedebias/measured/denoised.csv"
CPU = torch.device("cpu")


class Gauge(Method):
    """Reports L_g and L_s against both teachers, and trains nothing."""

    def begin(self, model: Classifier, stage: Stage, rows: Rows) -> None:
        self.step, self.off, self.same = 0, StoredTeacher(model, rows), SameDropoutTeacher(model, stage)

    def after_step(self, model: Classifier, batch: Rows) -> None:
        self.step += 1

    @torch.no_grad()
    def losses(self, model: Classifier, batch: Rows, out: Output) -> dict[str, Tensor]:
        teachers = {"off": self.off(batch, self.step), "same": self.same(batch, self.step)}
        return {
            f"drift_{name}_{way}": drift(now, before)
            for way, taught in teachers.items()
            for name, now, before in zip(("generic", "specific"), split(model, out.h), taught)
        }


def trained(
    experiment: Experiment, state: Mapping[str, Tensor], path: StagePath, gauged: bool = False
) -> tuple[Learner, pd.DataFrame]:
    """The learner after the last stage of `path`, from the state before it, and its loss terms."""
    learner = new_learner(experiment, CPU)
    learner.restore(state)
    gauges = [Gauge()] if gauged else []
    stage = new_stage(experiment, path, learner.model)
    return learner, train_stage(learner.model, learner.strategy, [*learner.others, *gauges], stage)


def finish(experiment: Experiment, first: Learner, paths: Sequence[StagePath]) -> dict[str, float]:
    """A run's figures. The gauge reads the second stage."""
    learner, losses = trained(
        experiment, first.state(), paths[1], gauged=experiment.settings.seed == GAUGED_SEED
    )
    drifts = losses.filter(like="drift_")
    found = {**drifts.iloc[0].add_suffix("_first"), **drifts.mean().add_suffix("_mean")}
    for path in paths[2:]:
        learner, _ = trained(experiment, learner.state(), path)
    rows, model = experiment.held_out, learner.model
    score = model.score(model.encoder.tokenize(rows["text"]))
    panel = panel_of(rows, experiment.benchmark.attributes)
    for suffix, flags in {"": score >= 0.5, "_at_22": flags_at_fpr(rows["label"], score, SAME_FPR)}.items():
        drawn = figures(panel, panel.errors(flags))
        found |= {name + suffix: drawn[name][0] for name in ("f1_macro", "fpr", "fnr", "aab")}
    return found


def read() -> pd.DataFrame:
    return pd.read_csv(FILE) if FILE.exists() else pd.DataFrame(columns=KEYS)


def add(row: Mapping[str, object]) -> None:
    with FileLock(Path(gettempdir()) / "hatedebias_denoised.lock"), atomic(FILE) as partial:
        table = pd.DataFrame([*read().to_dict("records"), row]).drop_duplicates(KEYS, keep="last")
        table.sort_values(KEYS).to_csv(partial, index=False, float_format="%.6g")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--orders", nargs="+", choices=FOUR, default=FOUR)
    parser.add_argument("--again", action="store_true", help="replace the rows that the file has")
    given = parser.parse_args()
    done = set() if given.again else set(read()[KEYS].itertuples(index=False, name=None))
    for seed in given.seeds:
        experiments = {
            name: configure(name, preset="quick", device="cpu", seed=seed) for name in given.methods
        }
        for order in given.orders:
            first = None
            for method, experiment in experiments.items():
                if (method, seed, order) in done or (method == PUBLISHED and seed != GAUGED_SEED):
                    continue
                paths = experiment.paths(parse_order(order, experiment.benchmark.attributes))
                first = first or trained(experiment, {}, paths[0])[0]
                names = {"method": method, "seed": seed, "order": order}
                sigma = experiment.describe().settings["sigma"]
                add({**names, "setting_sigma": sigma, **finish(experiment, first, paths)})
                print(f"{method}, seed {seed}, order {order}", flush=True)


if __name__ == "__main__":
    main()
