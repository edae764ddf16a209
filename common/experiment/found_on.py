"""A circuit remembers the prompts that chose its units, as digests, so that it is tested on others."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from ..caveat import Caveat
from ..circuits.circuit import Circuit
from ..prompts.pairs import Example
from .encoders import chat_of
from .experiment import Experiment
from .setup import with_caveat

_DIGITS = 12  # two sets of 10,000 prompts share a digest by chance once in three million times


def digests_of(experiment: Experiment) -> list[str]:
    """Each prompt gets the digest of its words, without BOS, the chat template and white space."""
    bos, chat = str(experiment.model.tokenizer.bos_token or ""), chat_of(experiment.model, experiment.settings)

    def bare(text: str) -> str:
        return "".join(text.split()).removeprefix(bos)

    before, _, after = bare(chat.opening if chat else "").rpartition("Hello")
    texts = (bare(experiment.prompts.decode(example.clean.tokens)) for example in experiment.examples)
    words = (text.removeprefix(before).removesuffix(after) for text in texts)
    return [hashlib.sha256(text.encode()).hexdigest()[:_DIGITS] for text in words]


def on_examples(experiment: Experiment, examples: Sequence[Example]) -> Experiment:
    """On an engine of their own, so that no other prompt serves as a donor or counts in a mean."""
    return replace(
        experiment, engine=experiment.engine.on(replace(experiment.prompts, examples=examples)), only_rows=None
    )


def as_found_on(circuit: Circuit, *experiments: Experiment) -> Circuit:
    digests = {digest for experiment in experiments for digest in digests_of(experiment)}
    return replace(circuit, found_on=tuple(sorted(digests.union(circuit.found_on))))


def was_found_on_these_prompts(experiment: Experiment) -> bool:
    """Then nothing may pass. `apart_from` leaves such prompts out wherever there are others."""
    seen = set(experiment.circuit.found_on)
    return bool(seen) and not seen.isdisjoint(digests_of(experiment))


def apart_from(experiment: Experiment, circuit: Circuit) -> Experiment:
    """Without the prompts that the circuit was found on, unless there are no others."""
    if not circuit.found_on:
        return experiment
    seen, examples = set(circuit.found_on), experiment.examples
    left = [example for example, digest in zip(examples, digests_of(experiment), strict=True) if digest not in seen]
    if len(left) == len(examples):
        return experiment
    if not left:
        text = (
            f"The circuit {circuit.name} was found on all {len(examples)} of these prompts, so its values are too good "
            "and nothing passes. Test it on others."
        )
        return with_caveat(experiment, Caveat("found_on_these_prompts", text))
    text = (
        f"The circuit {circuit.name} was found on {len(examples) - len(left)} of the {len(examples)} prompts. They are "
        f"left out, and it is tested on the other {len(left)}."
    )
    return with_caveat(on_examples(experiment, left), Caveat("prompts_left_out", text))
