"""Says which way each pair points: whether its prompt or its twin lies on a direction's positive side.

Only a declared variable says so. A sign that the claim itself chose for each pair would flatter any vector.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..stats.arithmetic import Array
from ..units.directions import Direction

_BEYOND_CHANCE = 3  # times the squared length that a sum of differences has with random signs


class Sides(NamedTuple):
    """For each prompt, 1 if it lies on the positive side and -1 if its twin does."""

    signs: Array
    rule: str | None = None  # for the prompts that have 1, if not all do


def variable_of(experiment: Experiment) -> str | None:
    """Return the variable that the flag names, or else the one of the prompts' that the claim's directions declare."""
    roles = (role for role in experiment.circuit.roles if any(isinstance(one, Direction) for one in role.latents))
    declared = {name for role in roles for name in role.variables if name in experiment.examples[0].variables}
    return experiment.settings.variable or (declared.pop() if len(declared) == 1 else None)


def sides_of(experiment: Experiment, variable: str | None, pairs: Sequence[Array]) -> Sides:
    """`pairs` has the activations of each site, as (prompts, 2, width). They serve only to refuse."""
    examples = experiment.examples
    if variable is None:
        for sign in _signs_of_both_ways(experiment, pairs):
            raise NotApplicable(
                f"The pairs seem to point both ways, since {sign}. Give --variable NAME, for a column variable:NAME "
                "whose two values say which way each points. With one value, all count as pointing one way."
            )
        return Sides(np.ones(len(examples)))
    values = [example.value_of(variable) for example in examples]
    if len(set(values)) > 2:
        raise NotApplicable(f"The variable {variable} has {len(set(values))} values. Give a --variable that has two.")
    signs = np.where(np.array(values) == max(values), 1.0, -1.0)
    return Sides(signs, f"{variable} is {max(values)}" if (signs < 0).any() else None)


def _signs_of_both_ways(experiment: Experiment, pairs: Sequence[Array]) -> Iterator[str]:
    """Differences that cancel are no sign by themselves, since the letters of a two-way choice cancel too."""
    examples = experiment.examples
    prompts = {example.clean.tokens for example in examples}
    if any(e.twin.tokens in prompts and e.twin.tokens != e.clean.tokens for e in examples):
        yield "a text is the prompt of one and the twin of another"
    columns: dict[str, list[Hashable]] = {
        f"the variable {name}": [example.variables.get(name) for example in examples] for name in examples[0].variables
    }
    columns["the answer"] = [frozenset(example.answers) for example in examples]
    firsts = experiment.selection.firsts
    differences = np.hstack([own[firsts, 0] - own[firsts, 1] for own in pairs]).astype(float)
    as_given, by_chance = np.square(differences.sum(0)).sum(), np.square(differences).sum()
    for name, values in columns.items():
        signs = np.array([1 if values[row] == values[0] else -1 for row in firsts])
        if len(set(values)) == 2 and as_given < max(np.square(signs @ differences).sum(), _BEYOND_CHANCE * by_chance):
            yield f"their differences mostly cancel, and {name} has two values"
