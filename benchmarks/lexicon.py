"""How long matching and masking a million posts take, for four lexicons.

python benchmarks/lexicon.py [--posts 1000000]

The posts are the benchmark's training tweets, repeated. The matcher remembers nothing between posts.
"""

import argparse
import itertools
import string
import time

import numpy as np

from hatedebias.data.catalog import open_data
from hatedebias.data.identity import identity_lexicon
from hatedebias.data.lexicon import Lexicon, load_lexicon


def random_lexicon(size: int) -> Lexicon:
    rng, letters = np.random.default_rng(0), list(string.ascii_lowercase)
    words = ("".join(rng.choice(letters, rng.integers(4, 10))) for _ in range(size))
    return Lexicon((word, word) for word in words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--posts", type=int, default=1_000_000)
    count = parser.parse_args().posts
    posts = list(itertools.islice(itertools.cycle(open_data("hatedebias").train["text"]), count))
    print(f"{count:,} posts of {sum(map(len, posts)) / count:.0f} characters on average")
    lexicons = {
        "demo": load_lexicon("demo"),
        "surge": load_lexicon("surge"),
        "identity": identity_lexicon(),
        "random": random_lexicon(100_000),
    }
    for name, lexicon in lexicons.items():
        start = time.perf_counter()
        matches = lexicon.find(posts)
        found = time.perf_counter()
        lexicon.mask(posts, "[MASK]")
        print(
            f"{name:9}{len(lexicon.words):8,} words  find {found - start:5.1f} s  "
            f"mask {time.perf_counter() - found:5.1f} s  {matches.nnz:,} matches"
        )


if __name__ == "__main__":
    main()
