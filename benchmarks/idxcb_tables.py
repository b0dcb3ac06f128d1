"""Run the ID-XCB paper's experiments on public corpora, and write papers/idxcb/measured/STUDY/.

    python -m benchmarks.idxcb_tables [STUDY ...] [--methods fc]

With no name, it runs the studies that have no folder yet. Finished folds are kept in the run store.
--methods trains only those, and replaces only their rows. Every form of ID-XCB is gentle, except idxcb-paper.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from hatedebias.experiments.config import settings_of
from hatedebias.reports.sessions import all_words_table, at_baseline_fpr, at_fpr
from hatedebias.reports.study import Study, run_idxcb
from hatedebias.support.files import atomic
from hatedebias.support.options import as_list

COMPARED = "vanilla,de,fc,idxcb,idxcb-paper"
# An ablation keeps the whole method's weight, whatever the search found for it alone.
METHODS = {"method": f"{COMPARED},idxcb-eb,idxcb-bf,idxcb-ef", "cosine_weight": 1.0}
TINY, MINILM = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"
BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
TOP_LAYER = {"source": "swad", "train_layers": 1, "precision": "bfloat16", "folds": 1, "hatecheck": False}
ACROSS = {"source": "toxichat", "target": "convabuse", "hatecheck": False}
EVERY_LAYER = {"model": MINILM, "layer": "all", "precision": "float32"}
LARGE = {"method": COMPARED, "seeds": "0,1,2", "folds": 2, "epochs": 1, "hatecheck": False}
STUDIES: dict[str, dict[str, Any]] = {
    "toxichat": {"source": "toxichat", "target": "convabuse", **METHODS},
    "convabuse": {"source": "convabuse", "target": "toxichat", **METHODS},
    "swad": {"source": "swad", **METHODS},
    **{name: {"source": name, **LARGE} for name in ("edos", "davidson")},
    "words_across": {**ACROSS, "method": "vanilla,idxcb"},
    "beta_across": {**ACROSS, "method": "idxcb", "beta": "0.2,0.4,0.6,0.8,1"},
    "layers_across": {**TOP_LAYER, **ACROSS, **EVERY_LAYER, "method": "idxcb"},
    "paper_beta": {
        "source": "toxichat",
        "method": "idxcb-paper",
        "beta": 0.1,
        "folds": 1,
        "split": "validation",
    },
    "roberta": {**TOP_LAYER, "method": "vanilla,idxcb", "model": ROBERTA},
    "encoders": {**TOP_LAYER, "method": "vanilla", "model": [TINY, MINILM, BERT, ROBERTA]},
}


def matched_fped(study: Study, earlier: pd.DataFrame | None) -> pd.Series:
    """Each run's FPED at its baseline's FPR. The baseline is among the `earlier` runs, if it was not trained now."""
    if earlier is None or "vanilla" in study.variants.index:
        return at_baseline_fpr(study)["fped"]
    scored = earlier[earlier["scored_on"] == study.corpora[study.part].name]
    baseline = scored[scored["variant"] == scored["variant"].iloc[0]].set_index("fold")
    if baseline["rows"].tolist() != study.by_fold()["rows"][study.variants.index[0]].tolist():
        raise SystemExit("The folds are not those of the measured runs. Run the whole study again.")
    return at_fpr(study, pd.DataFrame(dict.fromkeys(study.variants.index, baseline["fpr"])))["fped"]


def runs(study: Study, earlier: pd.DataFrame | None) -> pd.DataFrame:
    """A row for each variant, fold and corpus that it was scored on, with its settings."""
    config, parts = study.config, {}
    for part, corpus in study.corpora.items():
        scored = study if part == study.part else replace(study, corpora={part: corpus})
        parts[corpus.name] = scored.by_fold().assign(fped_matched=matched_fped(scored, earlier))
    table = pd.concat(parts, names=["scored_on"]).reset_index()
    table = table.join(study.variants[["method", "form"]], on="variant")
    shared = {name: config[name] for name in ("source", "preset", "folds", "lexicon", "lexicon_digest")}
    settings = pd.DataFrame.from_dict(config["settings"], orient="index").add_prefix("setting_")
    return table.assign(**shared).join(settings, on="variant")


def tables(name: str, study: Study, earlier: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """What is published. Words are masked, or left out, so that no file holds the lexicon."""
    kept = {"runs": runs(study, earlier)}
    if (check := study.hatecheck()) is not None and name == "toxichat":
        kept["hatecheck"] = check.reset_index()
    if earlier is not None:
        return kept
    if name == "encoders":
        return kept | {"words": all_words_table(study)[["variant", "harmless", "abusive", "fprd", "fnrd"]]}
    if name == "words_across":
        words = {variant: study.words(variant) for variant in study.variants.index}
        gaps = pd.DataFrame({variant: table["fprd"] for variant, table in words.items()})
        gaps = gaps.assign(harmless=words["vanilla"]["harmless"], corpora=study.title()).dropna()
        return kept | {"words": gaps.reset_index(drop=True).reset_index(names="word")}
    if name in ("toxichat", "convabuse", "swad", "edos", "davidson"):
        own = replace(study, corpora={"source": study.corpora["source"]}).tables
        kept |= {table: own[table] for table in ("corpora", "swearing", "top_words")}
        kept["before_and_after"] = own["before_and_after"].filter(["word", "harmless", "vanilla", "idxcb"])
    return kept


def replacing(folder: Path, new: dict[str, pd.DataFrame], methods: list[str]) -> dict[str, pd.DataFrame]:
    """The folder's tables that have a row for each variant, with those of `methods` from `new`."""
    merged = {}
    for table, rows in new.items():
        old = pd.read_csv(folder / f"{table}.csv")
        both = pd.concat([old[~old["variant"].isin(methods)], rows[rows["variant"].isin(methods)]])
        places = {variant: place for place, variant in enumerate(pd.concat([old, rows])["variant"].unique())}
        merged[table] = both.sort_values("variant", key=lambda names: names.map(places), kind="stable")
    return merged


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "papers/idxcb/measured")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--methods", type=lambda text: text.split(","), help="replace only these rows")
    given = parser.parse_args(argv)
    if unknown := set(given.studies) - STUDIES.keys():
        parser.error(f"no study {min(unknown)}; choose from {', '.join(STUDIES)}")
    if given.methods and not (given.studies and all((given.out / name).exists() for name in given.studies)):
        parser.error("--methods needs the names of studies that have been measured")
    for name in given.studies or [name for name in STUDIES if not (given.out / name).exists()]:
        only = {"method": given.methods} if given.methods else {}
        options: dict[str, Any] = STUDIES[name] | only
        if not any("cosine_weight" in settings_of(method) for method in as_list(options["method"])):
            options.pop("cosine_weight", None)
        study = run_idxcb(**options, preset="quick", workers=given.workers)
        print(study, flush=True)
        new = tables(name, study, pd.read_csv(given.out / name / "runs.csv") if only else None)
        for table, rows in (replacing(given.out / name, new, given.methods) if only else new).items():
            with atomic(given.out / name / f"{table}.csv") as partial:
                rows.to_csv(partial, index=False, float_format="%.6g")


if __name__ == "__main__":
    main()
