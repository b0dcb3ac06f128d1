"""How close 1,000 labels chosen by `sample` come to a corpus's own rates, beside 1,000 random labels.

python -m benchmarks.sampling [--draws 400] [--save]

The first call scores both corpora with toxic-bert, which takes about 15 minutes of one core, and caches the scores.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import hatedebias
from hatedebias.auditing.log import read_log
from hatedebias.auditing.options import AuditOptions
from hatedebias.auditing.sample import chances, draw
from hatedebias.auditing.text_slices import choose_slices
from hatedebias.data.sessions import load_sessions
from hatedebias.evaluation.estimates import UNLABELLED, Evidence, Rate, fpr, recall, tally, tally_slices
from hatedebias.evaluation.slices import Slices
from hatedebias.support.files import atomic, cache_folder, digest

MODEL = "unitary/toxic-bert"
ROWS = {"gab": 5163, "edos": 12_000}
LABELS = 1000
HARMLESS_POSTS = 60  # the smallest slice that is scored
SAVED = Path(__file__).with_suffix(".csv")


def scored(corpus: str) -> pd.DataFrame:
    """A corpus's `text` and `label`, with the model's `score`."""
    posts = load_sessions(corpus).table[["text", "label"]][: ROWS[corpus]]
    kept = cache_folder() / "scores" / f"{corpus}_{digest(MODEL, posts.text.tolist())}.npy"
    if not kept.exists():
        with atomic(kept) as partial:
            np.save(partial, hatedebias.load(MODEL).score(posts.text.tolist()))
    return posts.assign(score=np.load(kept))


@dataclass(frozen=True)
class Corpus:
    """A log whose every label is known, at one threshold. `judged` has the slices that are large enough to score."""

    evidence: Evidence
    score: np.ndarray
    flagged: np.ndarray
    slices: Slices
    judged: Slices

    def labelled(self, rows: np.ndarray, weight: np.ndarray | float = 1.0) -> Evidence:
        """The log with labels on `rows` only."""
        label, label_weight = np.full_like(self.evidence.label, UNLABELLED), np.zeros(len(self.score))
        label[rows], label_weight[rows] = self.evidence.label[rows], weight
        return replace(self.evidence, label=label, label_weight=label_weight)

    def chances(self) -> np.ndarray:
        return chances(self.labelled(np.arange(0)), self.flagged, self.slices, LABELS)

    def rates(self, evidence: Evidence, rows: np.ndarray | None = None) -> tuple[Rate, Rate]:
        """The slices' FPR and the overall recall, from the whole log or from `rows` alone."""
        rows = np.arange(len(evidence)) if rows is None else rows
        evidence, flagged = evidence.take(rows), self.flagged[rows]
        inside, _ = tally_slices(evidence.once(), flagged, self.judged.take(rows))
        return fpr(inside), recall(tally(evidence, flagged))


def as_corpus(posts: pd.DataFrame, threshold: float) -> Corpus:
    log, slices = read_log(AuditOptions(posts)), choose_slices().build(posts.text.tolist())
    judged = slices.pick(slices.member.T @ (posts.label == 0).to_numpy(int) >= HARMLESS_POSTS)
    score = posts.score.to_numpy()
    return Corpus(log.evidence, score, score >= threshold, slices, judged)


def estimates(corpus: Corpus, draws: int) -> Iterator[tuple[str, tuple[Rate, Rate]]]:
    chance = corpus.chances()
    for seed in range(draws):
        rows = np.random.default_rng(seed).choice(len(chance), LABELS, replace=False)
        yield "Random, alone", corpus.rates(corpus.labelled(rows), rows)
        yield "Random, with the log", corpus.rates(corpus.labelled(rows))
        rows = draw(chance, corpus.flagged, corpus.score, corpus.slices, seed)
        chosen = corpus.labelled(rows, 1 / chance[rows])
        yield "Chosen, alone", corpus.rates(replace(chosen, weight=chosen.label_weight), rows)
        yield "Chosen, with the log", corpus.rates(chosen)


def errors(corpus: Corpus, draws: int) -> pd.DataFrame:
    """For each way to label, the root mean square errors and the share of 95% intervals that hold the truth."""
    truths, found = corpus.rates(corpus.evidence), []
    for labels, rates in estimates(corpus, draws):
        row = {}
        for name, rate, truth in zip(("fpr", "recall"), rates, truths):
            low, high = rate.interval()
            row[f"{name}_error"] = np.nanmean((rate.value - truth.value) ** 2)
            row[f"{name}_coverage"] = np.mean((low <= truth.value + 1e-9) & (truth.value - 1e-9 <= high))
        found.append({"labels": labels, **row, "undefined": np.isnan(rates[0].value).mean()})
    table = pd.DataFrame(found).groupby("labels", sort=False).mean().reset_index()
    table[["fpr_error", "recall_error"]] **= 0.5
    return table


def check_the_commands(posts: pd.DataFrame, corpus: Corpus, threshold: float, seed: int) -> None:
    """`sample`, labelling its file and `audit --labels` must give the figures that the simulation has for that seed."""
    with tempfile.TemporaryDirectory() as folder:
        log, file = Path(folder, "log.csv"), Path(folder, "to_label.csv")
        posts.drop(columns="label").rename_axis("post").astype({"score": float}).to_csv(log)
        hatedebias.sample(log, size=LABELS, out=file, threshold=threshold, seed=seed)
        sheet = pd.read_csv(file)
        sheet.assign(label=posts.label[sheet.post].to_numpy()).to_csv(file, index=False)
        result = hatedebias.audit(log, labels=file, threshold=threshold)
    chance = corpus.chances()
    rows = draw(chance, corpus.flagged, corpus.score, corpus.slices, seed)
    slices, overall = corpus.rates(corpus.labelled(rows, 1 / chance[rows]))
    audited = result.tables["slices"].set_index("name").fpr[corpus.judged.names]
    np.testing.assert_allclose([*audited, result.metrics["recall"]], [*slices.value, *overall.value], 1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400, help="the seeds run from 0")
    parser.add_argument(
        "--save", action="store_true", help=f"write {SAVED.name}, which the audit guide shows"
    )
    arguments, tables = parser.parse_args(), []
    for name in ROWS:
        posts = scored(name)
        thresholds = {"0.5": 0.5, "75% recall": float(posts.score[posts.label == 1].quantile(0.25))}
        for seed, (cut, threshold) in enumerate(thresholds.items()):
            corpus = as_corpus(posts, threshold)
            check_the_commands(posts, corpus, threshold, seed)
            about = {"corpus": name, "threshold": cut, "slices": len(corpus.judged), "draws": arguments.draws}
            tables.append(errors(corpus, arguments.draws).assign(**about))
    table = pd.concat(tables).round(5)
    print(table.to_string(index=False))
    if arguments.save:
        table.to_csv(SAVED, index=False)


if __name__ == "__main__":
    main()
