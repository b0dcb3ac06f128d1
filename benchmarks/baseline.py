"""The baseline: CLF with CL, and Fine-tune, as a plain Transformers script would have them.

Batches are padded to their longest text, a frozen copy of the model is the teacher at every step, and AdamW
has its defaults. Nothing here uses the package, except to read the corpus and to evaluate.

    python -m benchmarks.baseline    # a whole `quick` Fine-tune run over agce
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from hatedebias.data.benchmark import GROUPS, read_release
from hatedebias.evaluation.gaps import evaluate


class Plain(nn.Module):
    def __init__(self, name: str, max_length: int, dropout: float, split: bool) -> None:
        super().__init__()
        self.tokenizer, self.max_length = AutoTokenizer.from_pretrained(name), max_length
        self.encoder = AutoModel.from_pretrained(name, add_pooling_layer=False)
        width, self.split = self.encoder.config.hidden_size, split
        self.dropout, self.classify = nn.Dropout(dropout), nn.Linear(width * (1 + split), 2)
        self.generic, self.specific, self.task = (
            nn.Linear(width, width),
            nn.Linear(width, width),
            nn.Linear(width, 4),
        )

    def batches(self, texts: Sequence[str], size: int) -> list[Any]:
        options = {"padding": True, "truncation": True, "max_length": self.max_length, "return_tensors": "pt"}
        return [self.tokenizer(list(texts[i : i + size]), **options) for i in range(0, len(texts), size)]

    def views(self, h: Tensor) -> tuple[Tensor, Tensor]:
        return self.generic(h).tanh(), self.specific(h).tanh()

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        h = self.encoder(**batch.to(self.encoder.device)).last_hidden_state[:, 0]
        seen = self.dropout(h)
        return h, self.classify(torch.cat(self.views(seen), -1) if self.split else seen)

    @torch.no_grad()
    def score(self, batches: Sequence[Any]) -> np.ndarray:
        self.eval()
        return torch.cat([self(batch)[1].softmax(-1)[:, 1] for batch in batches]).cpu().numpy()


def clf_cl_steps(model: Plain, batches: Sequence[Any]) -> Iterator[Any]:
    """Train on `batches` for ever, yielding each after its step. Labels do not affect speed, and are random."""
    teacher, optimizer = copy.deepcopy(model).eval(), torch.optim.AdamW(model.parameters(), lr=5e-5)
    while True:
        for batch in batches:
            h, logits = model.train()(batch)
            label, group, task = torch.randint(2, (3, len(h)), device=h.device)
            with torch.no_grad():
                old_g, old_s = teacher.views(teacher(batch)[0])
            (g, s), z = model.views(h), F.normalize(h, dim=-1)
            itself = torch.eye(len(h), dtype=torch.bool, device=h.device)
            same = (group[:, None] == group) & ~itself
            log_share = (z @ z.T / 0.07).masked_fill(itself, -1e9).log_softmax(-1)
            contrast = ((log_share * same).sum(-1) / same.sum(-1).clamp(min=1)).mean() / len(h)
            bir = (
                (g - old_g).norm(dim=-1).mean()
                + (s - old_s).norm(dim=-1).mean()
                + F.cross_entropy(model.task(s), task)
            )
            (F.cross_entropy(logits, label) + 0.1 * contrast + 0.1 * bir).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield batch


def quick_finetune() -> None:
    torch.manual_seed(0)
    tables, device = read_release(), "cuda" if torch.cuda.is_available() else "cpu"
    model = Plain("google/bert_uncased_L-2_H-128_A-2", 32, 0.1, split=False).to(device)
    test = tables["test"]
    test_batches = model.batches(test["text"].tolist(), 128)
    for attribute in GROUPS:
        rows = tables[attribute].sample(frac=1, random_state=0)
        batches, labels = (
            model.batches(rows["text"].tolist(), 32),
            torch.tensor(rows["label"].tolist()).split(32),
        )
        optimizer = torch.optim.AdamW(model.train().parameters(), lr=3e-4, weight_decay=1e-3)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
        for batch, label in zip(batches, labels):
            F.cross_entropy(model(batch)[1], label.to(device)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        metrics = evaluate(
            test["label"], model.score(test_batches) >= 0.5, {name: test[name] for name in GROUPS}
        )
        print(attribute, {name: round(metrics[name], 4) for name in ("f1_macro", "fpr", "aab")})


if __name__ == "__main__":
    quick_finetune()
