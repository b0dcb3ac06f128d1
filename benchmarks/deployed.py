"""Stand-ins for a team's deployed classifier, its moderation log, and fresh posts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.sampling import MODEL, scored
from hatedebias.data.sessions import load_sessions
from hatedebias.models.scorer import Scorer, load_scorer
from hatedebias.training.loop import train_stage
from hatedebias.training.method import Strategy
from hatedebias.training.rows import Rows, Schedule, Stage

RECALL = 0.75
# Of 2 epochs at 3e-5, 1e-4 or 3e-4, and 4 at 1e-4, this gave the lowest slices' FPR on Gab with seeds 100 and 101.
FINE_TUNING = Schedule(epochs=2, batch_size=32, lr=3e-5, clip=1.0)
THOROUGH = Schedule(epochs=3, batch_size=32, lr=1e-4, clip=1.0)  # for a deployed model that knows the corpus


@dataclass(frozen=True, eq=False)
class Team:
    """`log` and `fresh` have `text`, `label` and the deployed `score`."""

    log: pd.DataFrame
    fresh: pd.DataFrame

    @property
    def threshold(self) -> float:
        return cut(self.log["score"].to_numpy(), self.log["label"].to_numpy())


def cut(score: np.ndarray, label: np.ndarray) -> float:
    """The highest threshold with 75% recall."""
    return float(-np.quantile(-score[label == 1].astype(float), RECALL, method="inverted_cdf"))


def halves(posts: pd.DataFrame) -> Team:
    posts = posts.reset_index(drop=True)
    return Team(posts[: len(posts) // 2], posts[len(posts) // 2 :].reset_index(drop=True))


def toxic_bert(corpus: str, seed: int) -> Team:
    return halves(scored(corpus).sample(frac=1, random_state=seed))


def last_layer(model: str | Path = MODEL) -> Scorer:
    return load_scorer(model, device="cpu", train_layers=1)


def fine_tuned(posts: pd.DataFrame, seed: int, schedule: Schedule = FINE_TUNING) -> Scorer:
    """toxic-bert, with its last layer trained on the labels and nothing else."""
    scorer, count, text = last_layer(), len(posts), posts["text"].to_numpy(object)
    zeros, label = torch.zeros(count, dtype=torch.int64), torch.tensor(posts["label"].tolist())
    columns = label, zeros, zeros, zeros.bool(), torch.ones(count), torch.arange(count)
    rows = Rows(np.arange(count), text, np.full(count, -1), scorer.tokenize(text), *columns)
    train_stage(
        scorer,
        Strategy(),
        [],
        Stage((("all",),), {"all": ("all",)}, {"all": rows}, schedule, seed, last_layer),
    )
    return scorer


def already_tuned(corpus: str, seed: int) -> Team:
    """A third of the corpus fine-tunes the deployed model."""
    posts = scored(corpus).sample(frac=1, random_state=seed)
    scorer, rest = fine_tuned(posts[: len(posts) // 3], seed, THOROUGH), posts[len(posts) // 3 :]
    return halves(rest.assign(score=scorer.score(rest["text"].tolist())))


def portuguese(seed: int) -> Team:
    """A third of ToLD-Br's first 10,000 tweets train a word model."""
    posts = load_sessions("told_br").table[["text", "label"]][:10_000].sample(frac=1, random_state=seed)
    train, rest = posts[: len(posts) // 3], posts[len(posts) // 3 :]
    model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=3, max_iter=1000))
    model.fit(train["text"], train["label"])
    return halves(rest.assign(score=model.predict_proba(rest["text"])[:, 1]))
