"""Two ideas that `swear-balance` leaves out, kept so that their figures can be measured again.

hatedebias sweep --plugins benchmarks/ideas.py --methods swear-balance+intensify,swear-balance+average
"""

from dataclasses import replace

import numpy as np

from hatedebias.models.classifier import Classifier
from hatedebias.training.method import Method, ReadsLexicon
from hatedebias.training.rows import Rows, Stage

INTENSIFIERS = ["fucking", "fuckin", "damn", "shit", "fuck", "ass", "hell"]


class Intensify(ReadsLexicon, name="intensify"):
    "Adds copies of harmless rows with a swear word put in."

    copies: int = 200

    def prepare(self, model: Classifier, stage: Stage, rows: Rows) -> Rows:
        own, rng, texts = stage.subsets[stage.attributes[0]], np.random.default_rng(0), []
        quiet = own[np.flatnonzero((own.label.cpu().numpy() == 0) & ~self.swears(own))[: self.copies]]
        for words in map(str.split, quiet.text):
            words.insert(rng.integers(min(len(words), 15) + 1), rng.choice(INTENSIFIERS))
            texts.append(" ".join(words))
        copies = replace(quiet, text=np.array(texts, object), tokens=model.encoder.tokenize(texts))
        return Rows.join([rows, copies])


class Average(Method, name="average"):
    "Ends each later stage with a mean of the encoder's weights before and after it."

    kept: float = 0.4

    def begin(self, model: Classifier, stage: Stage, rows: Rows) -> None:
        self.pairs = [(p.data, p.data.clone()) for p in model.encoder.parameters() if p.requires_grad]

    def end(self, model: Classifier, stage: Stage) -> None:
        for now, before in self.pairs:
            now.lerp_(before, self.kept if stage.earlier else 0)
