"""Compare two made-up models on made-up logs, so that the truth is known, and count the gate's outcomes.

python -m benchmarks.gate [--studies 200] [--posts 8000]
"""

import argparse
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hatedebias.auditing.comparison import TOLERANCE, compare
from hatedebias.auditing.gate import Outcome
from hatedebias.evaluation.estimates import UNLABELLED, evidence_of
from hatedebias.evaluation.slices import from_masks
from hatedebias.support.templates import show_table

ABUSIVE, FPR, RECALL = 0.2, 0.1, 0.6
JUST_BEYOND = TOLERANCE + 0.001
OWN = 0.15  # the share of a score's variance that the two models do not have in common
POSTS_EACH, BY_AUTHOR = 15, 0.3  # an author's posts, and the share of the variance that is the author's
CAMPAIGNS, COPIES = 10, 30
SHARES = 0.2 / np.arange(1, 11)  # of the posts, in each slice


@dataclass(frozen=True)
class Design:
    """With `weights`, posts that the old model flags are labelled four times as often, and the weights say so."""

    weights: bool = False
    authors: bool = False
    campaigns: bool = False


DESIGNS = {
    "Independent posts": Design(),
    "Weights": Design(weights=True),
    "Authors": Design(authors=True),
    "Campaigns": Design(campaigns=True),
    "All three": Design(weights=True, authors=True, campaigns=True),
}


def study(
    design: Design, posts: int, rng: np.random.Generator, fpr_loss: float = 0, recall_loss: float = 0
) -> Outcome:
    """Authors keep to their slices, and each model has its own view of each author."""
    author = np.arange(posts) // (POSTS_EACH if design.authors else 1)
    label, member = rng.random(posts) < ABUSIVE, (rng.random((posts, len(SHARES))) < SHARES)[author]
    of_post, of_author = rng.normal(size=(2, 3, posts))
    noise = np.sqrt(1 - BY_AUTHOR) * of_post + np.sqrt(BY_AUTHOR) * of_author[:, author]
    old_score, new_score = np.sqrt(1 - OWN) * noise[0] + np.sqrt(OWN) * noise[1:]
    old = old_score < ndtri(np.where(label, RECALL, FPR))
    new = new_score < ndtri(np.where(label, RECALL - recall_loss, FPR + fpr_loss))

    rows = np.arange(posts)
    if design.campaigns:  # each copy comes from an account of its own
        adverts = rng.choice(np.flatnonzero(member.any(axis=1)), CAMPAIGNS, replace=False)
        rows, author = (
            np.r_[rows, adverts.repeat(COPIES)],
            np.r_[author, posts + np.arange(CAMPAIGNS * COPIES)],
        )
    chance = np.where(old[rows], 1, 0.25) if design.weights else np.ones(len(rows))
    labels = np.where(rng.random(len(rows)) < chance, label[rows], UNLABELLED)
    evidence = evidence_of(labels, label_weight=1 / chance, author=author, copies=rows)
    slices = from_masks({f"slice {number}": mask for number, mask in enumerate(member[rows].T)}, "identity")
    return compare(old[rows], new[rows], slices, evidence).outcome


def outcomes(design: Design, posts: int, studies: int, **losses: float) -> dict[Outcome, float]:
    """The share of `studies` with each outcome. Study number i has the seed i."""
    counted = Counter(study(design, posts, np.random.default_rng(seed), **losses) for seed in range(studies))
    every: tuple[Outcome, ...] = ("pass", "fail", "inconclusive")
    return {outcome: counted[outcome] / studies for outcome in every}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--studies", type=int, default=200, help="for each figure; a quarter as many for the last"
    )
    parser.add_argument("--posts", type=int, default=8000)
    args = parser.parse_args()
    rows = {}
    for name, design in DESIGNS.items():
        sizes = design, args.posts, args.studies
        equal = outcomes(*sizes)
        rows[name] = {
            "Equal: fails": equal["fail"],
            "Equal: passes": equal["pass"],
            "FPR 5.1 points up: passes": outcomes(*sizes, fpr_loss=JUST_BEYOND)["pass"],
            "Recall 5.1 points down: passes": outcomes(*sizes, recall_loss=JUST_BEYOND)["pass"],
            "Recall 10 points down: fails": outcomes(design, args.posts, args.studies // 4, recall_loss=0.1)[
                "fail"
            ],
        }
    table = pd.DataFrame(rows).T.map("{:.1%}".format).rename_axis("Log").reset_index()
    print(show_table(table, "The gate against an old model").markdown())


if __name__ == "__main__":
    main()
