"""Keep on disk what frozen encoders make of each post, so that many splits of a corpus cost one pass over it.

No figure changes but the time, so nothing is timed under `remembering`.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from hatedebias.models.encoder import Reader
from hatedebias.models.patch import SentenceEncoder
from hatedebias.models.tokens import Tokens, by_length
from hatedebias.support.files import atomic, cache_folder, digest


class Store:
    """A tensor for each key."""

    def __init__(self, name: str) -> None:
        self.folder, self.new = cache_folder() / "benchmarks" / name, dict[str, torch.Tensor]()
        self.known = {k: v for file in self.folder.glob("*.safetensors") for k, v in load_file(file).items()}

    def get(
        self, keys: list[str], compute: Callable[[np.ndarray], Sequence[torch.Tensor]]
    ) -> list[torch.Tensor]:
        missing = np.flatnonzero([key not in self.known for key in keys])
        for place, value in zip(missing, compute(missing) if len(missing) else ()):
            self.known[keys[place]] = self.new[keys[place]] = value.clone()
        return [self.known[key] for key in keys]

    def save(self) -> None:
        if self.new:
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic(self.folder / f"{uuid.uuid4().hex}.safetensors") as partial:
                save_file(self.new, partial)
            self.new = {}


STORES: list[Store] = []


@cache
def store(name: str) -> Store:
    STORES.append(Store(name))
    return STORES[-1]


@cache
def _name_of(reader: Reader) -> str:
    return digest(reader._cut_key())[:16]


@contextmanager
def remembering() -> Iterator[None]:
    run_frozen_layers, embed = Reader._run_frozen_layers, SentenceEncoder.__call__

    def frozen_states(reader: Reader, tokens: Tokens) -> torch.Tensor:
        def compute(rows: np.ndarray) -> list[torch.Tensor]:
            found: dict[int, torch.Tensor] = {}
            for batch in by_length(tokens.lengths[rows], 2048):
                some = tokens[rows[batch]]
                found |= dict(zip(batch, run_frozen_layers(reader, some).split(some.lengths.tolist())))
            return [found[place] for place in range(len(rows))]

        return torch.cat(store(_name_of(reader)).get([digest(ids.tolist()) for ids in tokens.ids], compute))

    def embedding(encoder: SentenceEncoder, texts: Sequence[str], *_: Any) -> np.ndarray:
        def compute(rows: np.ndarray) -> list[torch.Tensor]:
            return list(torch.from_numpy(embed(encoder, [texts[row] for row in rows])))

        return torch.stack(store(encoder.revision).get([digest(text) for text in texts], compute)).numpy()

    try:
        with (
            patch.object(Reader, "_run_frozen_layers", frozen_states),
            patch.object(SentenceEncoder, "__call__", embedding),
        ):
            yield
    finally:
        _name_of.cache_clear()
        for one in STORES:
            one.save()
