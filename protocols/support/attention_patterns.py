"""Read attention weights, as means between labelled positions and as the whole patterns of single prompts."""

from collections.abc import Sequence
from itertools import product

from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.methods.operations import attention_positions
from circuit_assay.common.prompts.pairs import START
from circuit_assay.common.stats.estimates import Estimate
from circuit_assay.common.units.graph import Node

_SINGLE_PROMPTS, _SINGLE_TOKENS = 2, 32


def attending_heads(experiment: Experiment) -> list[Node]:
    """Return those of the circuit's heads, or else of the model's, that have an attention pattern."""
    heads = experiment.circuit.heads or experiment.graph.heads
    if not (attending := list(filter(experiment.graph.attends, heads))):
        experiment.graph.require_attention(heads)
    return attending


def links_of(experiment: Experiment) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the positions, starting with the first token, and each pair of a query and a key that it can see."""
    examples, labels = experiment.examples, attention_positions(experiment)
    indices = {label: [example.clean.position(label) or 0 for example in examples] for label in (START, *labels)}
    links = [
        (query, key)
        for query, key in product(labels, indices)
        if any(experiment.model.first_felt(back) <= own for own, back in zip(indices[query], indices[key], strict=True))
    ]
    return list(indices), links


def mean_attention(experiment: Experiment, heads: Sequence[Node], links: Sequence[tuple[str, str]]) -> Estimate:
    """Return the mean attention, with a row for each head and a column for each link."""
    from circuit_assay.common.engine.readings.nodes import attention

    columns = list(map(experiment.graph.heads.index, heads))
    weights = experiment.selection.read(attention, tuple(links))
    return weights.map(lambda values: values[..., columns].swapaxes(1, 2)).mean()


def single_patterns(experiment: Experiment, heads: list[Node]) -> dict[str, object]:
    """Return these heads' whole patterns on the first prompts, under the names that the figures read."""
    from circuit_assay.common.engine.readings.nodes import whole_patterns

    singles = whole_patterns(experiment.engine, experiment.distinct.rows[:_SINGLE_PROMPTS], heads, _SINGLE_TOKENS)
    return {
        "single_heads": heads,
        "single_tokens": [[experiment.prompts.decode([token]) for token in tokens] for tokens, _ in singles],
        "single_patterns": [patterns.round(3) for _, patterns in singles],
    }
