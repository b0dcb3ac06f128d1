"""A value that the quick preset tuned goes wherever its part goes."""

import pytest

from hatedebias import Strategy
from hatedebias.experiments.config import configure, load_methods
from hatedebias.experiments.options import PRESETS, SESSION_PRESETS
from hatedebias.training.method import Standalone


@pytest.mark.parametrize("presets", [PRESETS, SESSION_PRESETS])
@pytest.mark.parametrize("part", ["fgm", "pgd"])
def test_the_small_radius_joins_every_strategy(small, part, presets):
    class Own(Strategy, name="test-own-strategy"): ...

    def radius(strategy, **changes):
        experiment = configure(f"{strategy}+{part}", _presets=presets, **small | changes)
        return experiment.describe().settings["radius"]

    for name, kind in load_methods().items():
        built_in = kind.__module__.startswith("hatedebias.")
        if issubclass(kind, Strategy) and not issubclass(kind, Standalone) and (built_in or kind is Own):
            searched = (name, part) == ("mtl", "pgd") and presets is PRESETS
            assert radius(name) == (0.1 if searched else 0.01), name
    assert radius(Own.name, preset="paper") == 1 and radius(Own.name, radius=2) == 2
