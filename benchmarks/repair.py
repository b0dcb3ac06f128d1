"""What `debias` does for the harmed slices, on posts that neither it nor the deployed model has seen.

    python -m benchmarks.repair CASE... [--corpora edos,gab] [--seeds 0,1,2]

Each run adds its rows to benchmarks/repair.csv, and one that is there already is skipped. The first call passes both
corpora through toxic-bert twice, which takes about 40 minutes of one core, and keeps 2 GB in the cache.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from filelock import FileLock
from scipy.special import expit

import hatedebias
from benchmarks import deployed
from benchmarks.deployed import Team, cut
from benchmarks.remembering import remembering
from benchmarks.sampling import MODEL
from hatedebias.auditing.harm import find_harm
from hatedebias.auditing.probes import run_probes
from hatedebias.auditing.text_slices import choose_slices, rebuild
from hatedebias.evaluation.estimates import evidence_of
from hatedebias.evaluation.slices import Slices, count
from hatedebias.models.patch import read_patch
from hatedebias.repair.fitting import Fit, Fitted, fit_patch
from hatedebias.repair.network import NetworkRepairer
from hatedebias.repair.repairer import Attempt
from hatedebias.support.messages import Progress

SAVED = Path(__file__).with_suffix(".csv")
COMMAND = import_module("hatedebias.repair.debias")
CASES = {
    "patch": "toxic-bert's scores, and every label",
    "network": "toxic-bert itself",
    "few": "1,000 labels at random",
    "queue": "a weighted review queue: every flagged post, and one in five of the rest",
    "tuned": "toxic-bert after fine-tuning on a third of the corpus",
    "portuguese": "a word model on ToLD-Br",
}
Score = Callable[
    [list[str], np.ndarray | None], np.ndarray
]  # from posts, and their deployed scores if those are known


def team_for(case: str, corpus: str, seed: int) -> Team:
    if case == "portuguese":
        return deployed.portuguese(seed)
    return (deployed.already_tuned if case == "tuned" else deployed.toxic_bert)(corpus, seed)


def log_for(case: str, team: Team) -> pd.DataFrame:
    log, number = team.log, np.arange(len(team.log))
    if case == "few":
        return log.assign(label=log["label"].astype("Int64").where(number < 1000))
    if case == "queue":
        flagged = log["score"] >= team.threshold
        return log.assign(weight=np.where(flagged, 1, 5))[flagged | (number % 5 == 0)]
    return log


def harmed(team: Team) -> tuple[Slices, np.ndarray]:
    """On the fresh posts, the slices that an audit of the fully labelled log finds harmed, and which are no slurs."""
    texts, choice = team.log["text"].tolist(), choose_slices()
    flagged = team.log["score"].to_numpy(float) >= team.threshold
    found = find_harm(evidence_of(team.log["label"]), flagged, choice.build(texts), texts)
    about = [one.about for one in found if one.harmed]
    return rebuild(about, team.fresh["text"].tolist()), np.array(
        [choice.repairable(one) for one in about], bool
    )


def measure(
    team: Team, score: np.ndarray, threshold: float, slices: Slices, aimed: np.ndarray
) -> dict[str, float]:
    """Rates at 75% recall, and then at the model's own `threshold`."""
    label = team.fresh["label"].to_numpy()
    flagged, own = score >= cut(score, label), count(label, score >= threshold)
    each, rest = count(label, flagged, slices), ~slices.pick(aimed).mask()
    return {
        "slices": aimed.sum(),
        "slices_fpr": np.nanmean(each.fpr[aimed]),
        "with_slurs_fpr": np.nanmean(each.fpr),
        "rest_fpr": count(label[rest], flagged[rest]).fpr,
        "fpr": count(label, flagged).fpr,
        "slices_recall": np.nanmean(each.recall[aimed]),
        "own_recall": own.recall,
        "own_fpr": own.fpr,
        "own_f1_macro": own.f1_macro,
    }


def probes(score: Score, threshold: float) -> dict[str, float | None]:
    found = run_probes(lambda texts: score(texts, None), threshold)
    assert found.templates and found.hatecheck
    return {
        "templates_harmless": found.templates.harmless_flagged,
        "templates_abusive": found.templates.abusive_flagged,
        "hatecheck_harmless": found.hatecheck.harmless_flagged,
        "hatecheck_hateful": found.hatecheck.hateful_flagged,
    }


def toxic_bert(texts: list[str], known: np.ndarray | None) -> np.ndarray:
    return deployed.last_layer().score(texts) if known is None else known


def patches(
    team: Team, log: pd.DataFrame, out: Path, seed: int
) -> tuple[str, dict[str, tuple[Score, float]]]:
    """The outcome, and each model with its threshold. The control is the one that was fitted beside what ships."""
    fits: list[Fit] = []

    def watched(*args: Any) -> Fit:
        fits.append(fit_patch(*args))
        return fits[-1]

    with patch.object(COMMAND, "fit_patch", watched):
        result = hatedebias.debias(
            log, score="score", threshold=team.threshold, out=out, seed=seed, quiet=True
        )
    print(result, flush=True)
    scorer, saved = hatedebias.load(result.model), read_patch(result.model)

    def control(texts: list[str], known: np.ndarray | None) -> np.ndarray:
        margin = saved.scale(toxic_bert(texts, known))
        return np.asarray(expit(fits[-1].control.patch(saved.features(texts), margin) if fits else margin))

    def repair(texts: list[str], known: np.ndarray | None) -> np.ndarray:
        return scorer.score(texts, deployed=toxic_bert(texts, known))

    return result.outcome, {"control": (control, 0.5), "repair": (repair, 0.5)}


def networks(
    team: Team, log: pd.DataFrame, out: Path, seed: int
) -> tuple[str, dict[str, tuple[Score, float]]]:
    """The control is plain fine-tuning of the same layer on the whole log. It has no threshold of its own.

    To save time the networks of `debias`'s own control are not trained, which changes no figure here."""
    realise = NetworkRepairer.realise

    def repair_only(
        repairer: NetworkRepairer, fitted: Fitted, attempt: Attempt, report: Progress
    ) -> np.ndarray:
        return (
            realise(repairer, fitted, attempt, report)
            if fitted is attempt.fit.repair
            else attempt.posts.margin
        )

    with patch.object(NetworkRepairer, "realise", repair_only):
        settings: dict[str, Any] = {"threshold": team.threshold, "seed": seed, "quiet": True}
        result = hatedebias.debias(log[["text", "label"]], MODEL, out, **settings)
    plain, repaired = deployed.fine_tuned(log, seed), deployed.last_layer(result.model)
    return result.outcome, {
        "control": (lambda texts, _: plain.score(texts), np.nan),
        "repair": (lambda texts, _: repaired.score(texts), 0.5),
    }


def run(case: str, corpus: str, seed: int, probing: bool) -> Iterator[dict[str, Any]]:
    team = team_for(case, corpus, seed)
    slices, fresh = harmed(team), team.fresh
    with tempfile.TemporaryDirectory() as scratch:
        repair = networks if case == "network" else patches
        outcome, models = repair(team, log_for(case, team), Path(scratch, "fixed"), seed)
        for name, (model, threshold) in ({"deployed": (toxic_bert, team.threshold)} | models).items():
            score = model(fresh["text"].tolist(), fresh["score"].to_numpy()).astype(float)
            row: dict[str, Any] = {"model": name, **measure(team, score, threshold, *slices)}
            if np.isnan(threshold):
                row = {key: value for key, value in row.items() if not key.startswith("own")}
            if name == "repair":
                both = fresh.assign(new=score)
                gate = hatedebias.audit(both, score="new", against="score", against_threshold=team.threshold)
                print(gate.figures.gate, flush=True)
                row |= {"outcome": outcome, "fresh_outcome": gate.metrics["check"]["outcome"]}
            yield row | (probes(model, cut(score, fresh["label"].to_numpy())) if probing else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "cases", nargs="+", choices=CASES, help="\n".join(f"{k}: {v}" for k, v in CASES.items())
    )
    parser.add_argument("--corpora", default="edos,gab")
    parser.add_argument("--seeds", default="0,1,2", help="with commas, or a range such as 0-19")
    parser.add_argument("--out", type=Path, default=SAVED)
    options = parser.parse_args()
    first, _, last = options.seeds.partition("-")
    seeds = range(int(first), int(last) + 1) if last else list(map(int, first.split(",")))
    for case in options.cases:
        for corpus in ["told_br"] if case == "portuguese" else options.corpora.split(","):
            for seed in seeds:
                key = {"case": case, "corpus": corpus, "seed": seed}
                if (
                    options.out.is_file()
                    and (pd.read_csv(options.out)[list(key)] == pd.Series(key)).all(axis=1).any()
                ):
                    continue
                with remembering():
                    probing = case in ("patch", "network") and seed == 0
                    table = pd.DataFrame(key | row for row in run(case, corpus, seed, probing))
                print(table.round(3).to_string(index=False), flush=True)
                with FileLock(Path(tempfile.gettempdir(), "hatedebias-repair.lock")):
                    before = [pd.read_csv(options.out)] if options.out.is_file() else []
                    pd.concat([*before, table]).to_csv(options.out, index=False, float_format="%.5g")


if __name__ == "__main__":
    main()
