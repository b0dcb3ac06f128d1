"""A stand-in for a team's deployed classifier, its moderation log, and fresh posts. Only Transformers trains it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hatedebias import load_benchmark
from hatedebias.data.sessions import load_sessions

RECALL = 0.75
ENCODERS = {
    "tiny": ("google/bert_uncased_L-2_H-128_A-2", 2e-4),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", 7e-5),
}


def corpus(name: str) -> pd.DataFrame:
    if name == "hatedebias":
        return load_benchmark()["test"].to_pandas().drop(columns="author")
    return load_sessions(name).table[["text", "label"]]


def train(rows: pd.DataFrame, encoder: str, seed: int) -> tuple[Any, Any]:
    """Three epochs of AdamW, in batches of about 32 posts of like length."""
    (name, lr), rng, lengths = (
        ENCODERS[encoder],
        np.random.default_rng(seed),
        rows["text"].str.len().to_numpy(),
    )
    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(name, model_max_length=128)
    model = AutoModelForSequenceClassification.from_pretrained(
        name, id2label={0: "harmless", 1: "abusive"}
    ).train()
    optimiser, batches = torch.optim.AdamW(model.parameters(), fused=True), []
    for _ in range(3):
        pools = np.array_split(rng.permutation(len(rows)), len(rows) // 256)
        epoch = np.array_split(
            np.concatenate([pool[lengths[pool].argsort()] for pool in pools]), len(rows) // 32
        )
        batches += [rows.iloc[epoch[i]] for i in rng.permutation(len(epoch))]
    for step, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = lr * (1 - step / len(batches))
        inputs = tokenizer(batch["text"].tolist(), truncation=True, padding=True, return_tensors="pt")
        model(**inputs, labels=torch.tensor(batch["label"].tolist())).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model.eval(), tokenizer


def deploy(folder: Path, name: str, encoder: str = "tiny", seed: int = 0) -> None:
    """Train `model` on 30% of a corpus. Write 35% as `log.csv`, where its recall is 75%, and 35% as `test.csv`."""
    if (folder / "test.csv").is_file():
        return
    rows = corpus(name).sample(frac=1, random_state=seed)
    first, second = int(0.3 * len(rows)), int(0.65 * len(rows))
    (model, tokenizer), log = train(rows[:first], encoder, seed), rows[first:second]
    abusive = sorted(log["text"][log["label"] == 1], key=len)
    with torch.no_grad():
        inputs = (
            tokenizer(abusive[i : i + 64], truncation=True, padding=True, return_tensors="pt")
            for i in range(0, len(abusive), 64)
        )
        logits = torch.cat([model(**batch).logits for batch in inputs])
        model.classifier.bias[1] -= (logits[:, 1] - logits[:, 0]).quantile(1 - RECALL)
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    log.to_csv(folder / "log.csv", index=False)
    rows[second:].to_csv(folder / "test.csv", index=False)
