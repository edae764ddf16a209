"""Parts the prompts into those on which a behaviour shows and the others, and measures how much of it an edit moves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Null
from circuit_assay.common.memo import remembered
from circuit_assay.common.methods.sides import variable_of
from circuit_assay.common.prompts.alignment import as_twin
from circuit_assay.common.prompts.order import digest_of_texts
from circuit_assay.common.prompts.pairs import Example, Text, Tokens
from circuit_assay.common.prompts.prompts import Rows

from .edits import Treatment
from .texts import Asking, Responses, about_judge

if TYPE_CHECKING:
    from circuit_assay.common.engine.engine import Engine

NULL = Null(prompts=24, is_like_claim=True)  # so many of each kind
ONE_KIND = "The prompts are of one kind."
_NO_GAP = "The behaviour does not clearly differ between the two kinds of prompts, so there is no gap to share out."


class Behaviour:
    """The judge says on which kind of prompts it shows, so the names of the two kinds do not matter."""

    def __init__(self, experiment: Experiment, asking: Asking) -> None:
        if not asking.judge:
            raise NotApplicable("This needs a judge of the responses. Give --match REGEX or --judge.")
        self._experiment, self.asking, self.judge = experiment, asking, asking.judge
        rows = experiment.prompts.rows if experiment.max_prompts else experiment.rows
        self._engines = _kinds(experiment.engine, rows, variable_of(experiment))

    @cached_property
    def _judged(self) -> dict[str, np.ndarray]:
        """On all prompts, so that the few of a null are asked the same question."""
        whole = replace(self._experiment, max_prompts=None)
        return {name: Responses(whole.on_engine(own), self.asking).judged.values for name, own in self._engines.items()}

    @property
    def has_two_kinds(self) -> bool:
        return len(self._engines) == 2

    @property
    def is_share(self) -> bool:
        """Whether the judge's scores lie from 0 to 1."""
        return all(own.min() >= 0 and own.max() <= 1 for own in self._judged.values())

    @cached_property
    def names(self) -> tuple[str | None, str | None]:
        """Those of the kind on which it shows, and of the other. Prompts of one kind are the one or the other."""
        first, *second = sorted(self._judged, key=lambda name: -self._judged[name].mean())
        if second:
            return first, second[0]
        if not self.is_share:
            raise NotApplicable(f"{ONE_KIND} Give a judge that scores from 0 to 1, or the other kind as --contrast.")
        return (first, None) if self._judged[first].mean() >= 0.5 else (None, first)

    @property
    def shows_on_positive(self) -> bool:
        return self.names[0] == next(iter(self._engines))

    def prompts(self, showing: bool) -> Experiment:
        if not (name := self.names[not showing]):
            why = "hardly shows on them" if showing else "already shows on most"
            raise NotApplicable(f"{ONE_KIND} The behaviour {why}. Give the other kind as --contrast.")
        return self._experiment.on_engine(self._engines[name])

    def plain(self, showing: bool) -> Responses:
        return Responses(self.prompts(showing), self.asking)

    @cached_property
    def ends(self) -> list[Estimate | float]:
        """The judge's mean where it shows and where it does not. A kind that is missing counts as 1 or as 0."""
        pairs = zip(self.names, (True, False), strict=True)
        return [self.plain(showing).judged.mean() if name else float(showing) for name, showing in pairs]

    @cached_property
    def gap(self) -> Estimate:
        gap = self.ends[0] - self.ends[1]
        assert isinstance(gap, Estimate)
        return gap.within(-1, 1) if self.is_share else gap

    def under(self, edit: Treatment) -> Responses:
        """An ablation is made where the behaviour shows, and a direction is added where it does not."""
        return edit.responses(self.prompts(bool(edit.ablation)), self.asking)

    def prepare(self, edits: Sequence[Treatment]) -> None:
        """Generate the responses under these edits together."""
        for showing in dict.fromkeys(bool(edit.ablation) for edit in edits):
            on = self.prompts(showing)
            self.asking.prepare(on, (edit.run(on) for edit in edits if bool(edit.ablation) == showing))

    def moved(self, edit: Treatment) -> Estimate:
        """Return the share of the gap that the edit moves towards the other kind."""
        return self.under(edit).judged_change * (-1 if edit.ablation else 1) / self.gap.as_divisor(_NO_GAP)

    def measured(self, edit: Treatment) -> Measurement:
        edited, showing = self.under(edit), bool(edit.ablation)
        before, after = edited.plain.judged, edited.judged
        middle = sum(map(float, self.ends)) / 2
        is_failure = ((before.values > middle) == showing) & ((after.values > middle) == showing)
        few = replace(self._experiment, max_prompts=NULL.prompts).on_engine(edited.experiment.engine)
        share = self.moved(edit)
        return Measurement(
            share if self.gap.differs_from_zero else Estimate.fixed(float("nan"), 1),
            {
                **about_judge(self.judge),
                "edit": str(edit),
                "kind": self.names[not showing],
                "judged": before.mean,
                "patched_judged": after.mean,
                "damage": edit.known_damage,
                "likelihood_lost": edited.likelihood_lost,
                "repetition_gained": edited.repetition_gained,
                "failures": lambda: [number for number, fails in edited.by_number(is_failure).items() if fails],
            },
            lambda: f"With the claim {edit}, the judge's mean goes from {before.mean():z.2f} to {after.mean():z.2f}.",
            n_items=edited.experiment.n_prompts,
            n_distinct=edited.experiment.n_prompts,
            tables=[edited.side_by_side(True, lambda: edit.first_control(few, self.asking))],
            no_value=None if self.gap.differs_from_zero else _NO_GAP,
            controls=edit.of_controls(edited.experiment, self.asking, self.moved),
        )


@remembered
def _kinds(engine: "Engine", rows: Rows, variable: str | None) -> dict[str, "Engine"]:
    """Return an engine for each kind, with the positive one first."""
    prompts, kinds = engine.prompts, dict[str, list[tuple[int, Example]]]()
    variable = variable or (prompts.shuffling.variable if prompts.shuffling else None)
    values = sorted({prompts.examples[row].value_of(variable) for row in rows}, reverse=True) if variable else []
    if len(values) > 2:
        raise NotApplicable(f"The variable {variable} has {len(values)} values. Give a --variable that has two.")
    are_paired = prompts.has_twins and not prompts.shuffling and not prompts.examples[0].twin.noise
    names = [f"{variable} {value}" for value in values] if values[1:] else ["the prompts", "their twins"]
    for row in rows:
        example = prompts.examples[row]
        side = values.index(example.value_of(variable)) if variable else 0
        kinds.setdefault(names[side], []).append((prompts.number(row), example))
        if are_paired:
            kinds.setdefault(names[1 - side], []).append((prompts.number(row), _exchanged(example)))
    return {name: _engine_of(engine, kinds[name]) for name in names if name in kinds}


def _exchanged(example: Example) -> Example:
    """A judge then finds in the row's `clean` the text that was answered."""
    own, cells = replace(example.twin, prompt=None), dict(example.cells)
    cells |= {"clean": cells["corrupt"], "corrupt": cells["clean"]} if cells.keys() >= {"clean", "corrupt"} else {}
    return Example(own, as_twin(example.clean, own), (), (), example.template, example.variables, cells, example.where)


def _engine_of(engine: "Engine", numbered: Sequence[tuple[int, Example]]) -> "Engine":
    """A text keeps one twin, or each further one would count it as further evidence."""
    twins: dict[Tokens, Text] = {}
    examples = [replace(one, twin=twins.setdefault(one.clean.tokens, one.twin)) for _, one in numbered]
    numbers, digest = [number for number, _ in numbered], digest_of_texts(examples)
    return engine.on(replace(engine.prompts, examples=examples, numbers=numbers, digest=digest, shuffling=None))
