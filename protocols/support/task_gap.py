"""Say if a user's prompts are all but copies of one text."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from statistics import median_high

from circuit_assay.common.caveat import Caveat
from circuit_assay.common.experiment.experiment import Experiment

_COMPARED = 40  # prompts
_FEW_WORDS = 2


def about_likeness(experiment: Experiment) -> Iterator[Caveat]:
    """A task has its templates, and the review asks about other wordings of those."""
    prompts = dict.fromkeys(example.clean.tokens for example in experiment.examples)
    if experiment.sampler or len(prompts) < 2 or not experiment.model.has_tokenizer:
        return
    words = [Counter(experiment.prompts.decode(tokens).split()) for tokens in list(prompts)[:_COMPARED]]
    differing = median_high(max((one - other).total(), (other - one).total()) for one, other in combinations(words, 2))
    length = median_high(map(Counter.total, words))
    if differing <= _FEW_WORDS:
        alike = f"The prompts differ in only about {differing} of their {length} words"
        yield Caveat("alike_prompts", f"{alike}, so the intervals hold just for other words there.")
