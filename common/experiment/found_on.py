"""A circuit remembers the prompts and twins that chose its units, as digests, so that it is tested on others."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from ..caveat import Caveat
from ..circuits.circuit import Circuit
from ..errors import InputError
from ..prompts.pairs import Text
from ..prompts.splits import texts_at_stake, words_of
from .encoders import chat_of
from .experiment import Experiment
from .setup import with_caveat

_DIGITS = 12  # two sets of 10,000 prompts share a digest by chance once in three million times


def digester(experiment: Experiment) -> Callable[[Text], str]:
    """A text gets the digest of its words, without BOS, the chat template and white space."""
    bos, chat = str(experiment.model.tokenizer.bos_token or ""), chat_of(experiment.model, experiment.settings)
    before, _, after = "".join(chat.opening.split() if chat else "").removeprefix(bos).rpartition("Hello")
    prompts = experiment.prompts

    def digest(text: Text) -> str:
        words = words_of(prompts, text).removeprefix(bos).removeprefix(before).removesuffix(after)
        return hashlib.sha256(words.encode()).hexdigest()[:_DIGITS]

    return digest


def as_found_on(circuit: Circuit, *experiments: Experiment) -> Circuit:
    digest = digester(experiments[0])
    digests = {digest(text) for one in experiments for e in one.examples for text in (e.clean, e.twin)}
    return replace(circuit, found_on=tuple(sorted(digests.union(circuit.found_on))))


def apart_from(experiment: Experiment, circuit: Circuit) -> Experiment:
    """Leave out the rows that hold a text on which the circuit was found, and draw no such prompt from the task."""
    if not circuit.found_on:
        return experiment
    seen, digest, total = set(circuit.found_on), digester(experiment), experiment.n_prompts
    at_stake = texts_at_stake(experiment.examples, bool(experiment.prompts.shuffling))
    left = tuple(row for row, own in zip(experiment.rows, at_stake, strict=True) if seen.isdisjoint(map(digest, own)))
    if not left:
        raise InputError(
            f"The circuit {circuit.name} was found on these very prompts or their twins, so its values on them would "
            "be too good. Test it on others."
        )
    if experiment.sampler:
        sampler = experiment.sampler.without(lambda text: digest(text) in seen, experiment.examples)
        experiment = replace(experiment, sampler=sampler)
    if len(left) == len(experiment.rows):
        return experiment
    experiment = experiment.on_own_engine(left)
    text = (
        f"The circuit {circuit.name} was found on {total - experiment.n_prompts} of the {total} prompts, or on a text "
        f"that they hold. They are left out, and it is tested on the other {experiment.n_prompts}."
    )
    return with_caveat(experiment, Caveat("prompts_left_out", text))
