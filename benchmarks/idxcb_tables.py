"""Run the ID-XCB paper's experiments on public corpora, and write papers/idxcb/measured/STUDY/.

    python -m benchmarks.idxcb_tables [STUDY ...]

With no name, it runs the studies that have no folder yet. Finished folds are kept in the run store.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from hatedebias.experiments.idxcb import run_idxcb
from hatedebias.experiments.study import Study
from hatedebias.reports.sessions import all_words_table, at_baseline_fpr, study_tables
from hatedebias.support.files import atomic

METHODS = "vanilla,de,fc,idxcb,idxcb-eb,idxcb-bf,idxcb-ef"
TINY, MINILM = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"
BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
TOP_LAYER = {"source": "swad", "train_layers": 1, "precision": "bfloat16", "folds": 1, "hatecheck": False}
PAPER_FORM = {"mask_with": "token", "fned_weight": 1, "constraint_share": 0.2}
ACROSS = {"source": "toxichat", "target": "convabuse", "hatecheck": False}
SMALL = {"method": METHODS, "fc_rate": 0.02}  # FC as it is before the search
LARGE = {"method": "vanilla,de,fc,idxcb", "seeds": "0,1,2", "folds": 2, "epochs": 1, "hatecheck": False}
STUDIES: dict[str, dict[str, Any]] = {
    "toxichat": {"source": "toxichat", "target": "convabuse", **SMALL},
    "convabuse": {"source": "convabuse", "target": "toxichat", **SMALL},
    "swad": {"source": "swad", **SMALL},
    **{name: {"source": name, **LARGE} for name in ("edos", "davidson")},
    "words_across": {**ACROSS, "method": "vanilla,idxcb"},
    "beta_across": {**ACROSS, "method": "idxcb", "beta": "0.2,0.4,0.6,0.8,1"},
    "layers_across": {**TOP_LAYER, **ACROSS, "method": "idxcb", "model": MINILM, "layer": "all"},
    "paper_form": {"source": "toxichat", "target": "convabuse", "method": "idxcb", **PAPER_FORM},
    "beta": {"source": "swad", "method": "idxcb", "beta": "0.2,0.4,0.6,0.8,1"},
    "roberta": {**TOP_LAYER, "method": "vanilla,idxcb", "model": ROBERTA},
    "encoders": {**TOP_LAYER, "method": "vanilla", "model": [TINY, MINILM, BERT, ROBERTA]},
    "layers": {**TOP_LAYER, "method": "idxcb", "model": MINILM, "layer": "all"},
}


def runs(study: Study) -> pd.DataFrame:
    """A row for each variant, fold and corpus that it was scored on, with its settings."""
    config, parts = study.config, {corpus.name: study.by_fold(p) for p, corpus in study.corpora.items()}
    table = pd.concat(parts, names=["scored_on"]).reset_index().join(study.variants["method"], on="variant")
    matched = at_baseline_fpr(study)["fped"].rename("fped_matched")
    table["fped_matched"] = table.join(matched, on=["variant", "fold"])["fped_matched"].where(
        table["scored_on"] == study.corpora[study.part].name
    )
    shared = {name: config[name] for name in ("source", "preset", "folds", "lexicon", "lexicon_digest")}
    settings = pd.DataFrame.from_dict(config["settings"], orient="index").add_prefix("setting_")
    return table.assign(**shared).join(settings, on="variant")


def tables(name: str, study: Study) -> dict[str, pd.DataFrame]:
    """What is published. Words are masked, or left out, so that no file holds the lexicon."""
    kept = {"runs": runs(study)}
    if (check := study.hatecheck()) is not None and name in ("toxichat", "paper_form"):
        kept["hatecheck"] = check.reset_index()
    if name == "encoders":
        return kept | {"words": all_words_table(study)[["variant", "harmless", "abusive", "fprd", "fnrd"]]}
    if name == "words_across":
        words = {variant: study.words(variant) for variant in study.variants.index}
        gaps = pd.DataFrame({variant: table["fprd"] for variant, table in words.items()})
        gaps = gaps.assign(harmless=words["vanilla"]["harmless"], corpora=study.title()).dropna()
        return kept | {"words": gaps.reset_index(drop=True).reset_index(names="word")}
    if name in ("toxichat", "convabuse", "swad", "edos", "davidson"):
        own = study_tables(replace(study, corpora={"source": study.corpora["source"]}))
        kept |= {table: own[table] for table in ("corpora", "swearing", "top_words", "before_and_after")}
    return kept


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "papers/idxcb/measured")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args(argv)
    if unknown := set(given.studies) - STUDIES.keys():
        parser.error(f"no study {min(unknown)}; choose from {', '.join(STUDIES)}")
    for name in given.studies or [name for name in STUDIES if not (given.out / name).exists()]:
        study = run_idxcb(**STUDIES[name], preset="quick", workers=given.workers)
        print(study, flush=True)
        for table, rows in tables(name, study).items():
            with atomic(given.out / name / f"{table}.csv") as partial:
                rows.to_csv(partial, index=False, float_format="%.6g")


if __name__ == "__main__":
    main()
