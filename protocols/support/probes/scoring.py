"""Score a linguistic probe's items with the full model and with the circuit alone."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np

from circuit_assay import Estimate, Experiment, Fill, Measurement, NotApplicable, Option
from circuit_assay.common.memo import remembered
from circuit_assay.common.prompts.order import in_seeded_order
from circuit_assay.common.prompts.pairs import Pair, Score
from circuit_assay.common.settings import Settings
from circuit_assay.common.stats.populations import Items
from circuit_assay.unstable import Array, InputError, Run, Sample

from .files import read_stimuli
from .items import Item, Phrase
from .stimuli import built_in

if TYPE_CHECKING:
    from circuit_assay.common.engine.engine import Engine


def _check_stimuli(files: Sequence[str], settings: Settings, probes: Collection[str]) -> None:
    for probe in read_stimuli(tuple(files), settings.encoding).keys() - set(probes):
        raise InputError(f"--stimuli holds items for {probe}, which this command does not run. Write PROBE=FILE.")


_HELP = "BLiMP JSON Lines or a SyntaxGym suite, in place of a probe's own items. PROBE=FILE says which probe."
Stimuli = Annotated[tuple[str, ...], Option(_HELP, check=_check_stimuli)]


class Probe:
    """`full` and `alone` hold for each item the mean and the least of its contrasts' log-probability differences."""

    def __init__(self, experiment: Experiment, name: str, files: tuple[str, ...] = ()) -> None:
        if not experiment.model.has_tokenizer:
            raise NotApplicable("A probe is made of English sentences, and the model has no tokenizer to read them.")
        settings = experiment.settings
        every, engine = _stimuli(experiment.engine, name, files, settings)
        # The phrases of the first items come first, so that a subset of the items is a subset of the rows.
        first = set(list(dict.fromkeys(every))[: experiment.max_prompts])
        self._items = [item for item in every if item in first]
        self._rows = {phrase: row for row, phrase in enumerate(_phrases(self._items))}
        self._population = Items(self._items, settings.seed)
        self.n_items = self._population.n
        probing = experiment.with_circuit(experiment.circuit.everywhere())
        probing = probing.on_engine(engine).on_rows(range(len(self._rows)))
        self.full = self._margins(probing.clean)
        self.alone = self._margins(probing.alone(probing.sites(), Fill.OVERALL))
        if len(self._items) == len(every):  # A part of the items may show no effect by chance.
            self._require_effect()

    def _require_effect(self) -> None:
        effect = self.effect(self.full)
        if not (effect.differs_from_zero and effect.point > 0):
            raise NotApplicable(
                f"The full model shows no effect on these {self.n_items} items (mean {effect.point:z.2f} nats), "
                "so no circuit can. Use more items, or another model."
            )

    @staticmethod
    def effect(margins: Sample) -> Estimate:
        return margins.map(lambda values: values[:, 0]).mean()

    def accuracy(self, margins: Sample) -> Estimate:
        """An item counts if all its versions are right, with at least half of the full model's margin.

        By signs alone, the faint trace of the subject that almost any heads pass on would count.
        """
        return margins.map(lambda own, full: (own[:, 1] > 1e-5) & (own[:, 0] >= full[:, 0] / 2), self.full).rate()

    def _margins(self, run: Run) -> Sample:
        return Sample(self._population, partial(self._by_item, run.score), run.score.needs)

    def _by_item(self, scores: Sample) -> Array:
        margins = [
            [scores.values[self._rows[a]] - scores.values[self._rows[b]] for a, b in item] for item in self._items
        ]
        return np.array([(np.mean(item), np.min(item)) for item in margins])


def _phrases(items: Sequence[Item]) -> list[Phrase]:
    return list(dict.fromkeys(phrase for item in items for contrast in item for phrase in contrast))


@remembered
def _stimuli(
    engine: "Engine", name: str, files: tuple[str, ...], settings: Settings
) -> tuple[Sequence[Item], "Engine"]:
    """Return the probe's items, and an engine on their phrases."""
    given = read_stimuli(files, settings.encoding).get(name) or ()
    items = in_seeded_order(given[: settings.n_prompts], settings.seed) or built_in(name)[: settings.n_prompts]
    pairs = (
        Pair(context, context, (text,), (), joined=not text.startswith(" "), where=f"The stimulus '{context}{text}'")
        for context, text in _phrases(items)
    )
    prompts = engine.prompts
    return items, engine.on(prompts.others(name, list(map(prompts.encoder.encode_phrase, pairs)), Score.LOGPROB))


def effect_of(probe: Probe, what: str) -> Measurement:
    alone, full = probe.effect(probe.alone), probe.effect(probe.full)
    return Measurement(
        alone,
        {
            "full_model": full,
            "accuracy": probe.accuracy(probe.alone),
            "full_model_accuracy": probe.accuracy(probe.full),
        },
        lambda: f"{what} is {alone:z.2f} nats in the circuit alone and {full:z.2f} in the full model.",
        n_items=probe.n_items,
        n_distinct=probe.n_items,
    )


def accuracy_of(probe: Probe) -> Measurement:
    alone, full = probe.accuracy(probe.alone), probe.accuracy(probe.full)
    return Measurement(
        alone,
        {"full_model": full, "effect": probe.effect(probe.alone), "full_model_effect": probe.effect(probe.full)},
        lambda: f"The circuit alone gets {alone:z.0%} of the items right, and the full model {full:z.0%}.",
        n_items=probe.n_items,
        n_distinct=probe.n_items,
    )
