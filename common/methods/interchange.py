"""In an interchange intervention, a base prompt takes activations from source prompts, and should change its answer."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import InputError, NotApplicable
from ..experiment.derived import other_prompts
from ..experiment.experiment import Experiment
from ..interventions import Source
from ..memo import remembered
from ..prompts.pairs import Example, Score, Tokens
from ..prompts.prompts import Rows
from ..prompts.splits import divided
from ..runs import Run
from ..stats.estimates import Estimate, Sample
from ..tasks.sampling import Sampler, Split
from ..tasks.task import TEMPLATE

if TYPE_CHECKING:
    from ..engine.engine import Engine

_TRIES = 40
_LEAST_SEARCHED, _MOST_SEARCHED = 10, 96  # of a file's rows


class Case(NamedTuple):
    """A base prompt, the prompts that it takes activations from, and what it should then answer."""

    base: Example
    sources: Sequence[Example]
    expected: Example  # This prompt has the counterfactual answer.


@dataclass(frozen=True)
class Interchange:
    """The experiment's prompts are the bases, and its right answers are the counterfactual ones."""

    experiment: Experiment
    sources: Sequence[Source]

    @property
    def texts(self) -> frozenset[Tokens]:
        """All bases and sources, whichever rows are in use."""
        return frozenset(
            text.tokens for source in (self.experiment.engine.clean, *self.sources) for text in source.texts
        )

    def accuracy(self, *runs: Run) -> Estimate:
        """Return the IIA, which is the share of cases in which all the runs give the counterfactual answer.

        Cases that give it unpatched do not count, so doing nothing scores 0.
        """
        counted: Sample = self.experiment.clean.score.map(lambda score: score < 0)
        hits = counted.map(lambda *flags: np.all(flags, axis=0), *(run.score.positive for run in runs))
        return hits.rate(among=counted).requiring(
            counted.mean(), "Too few cases have an answer that the interchange should change. Use more prompts."
        )


class _Cases(NamedTuple):
    engine: "Engine"
    sources: Sequence[Source]

    def within(self, experiment: Experiment) -> Interchange:
        return Interchange(experiment.on_engine(self.engine), self.sources)


def with_other_prompts(experiment: Experiment) -> Interchange:
    """Pair each prompt with another of its template, whose answer it should take, or else with its row's twin."""
    if has_counterfactuals(experiment):
        return _own_rows(experiment.engine, None).within(experiment)
    return _other_prompts(experiment.engine, experiment.sampler, experiment.settings.seed).within(experiment)


def with_rewordings(experiment: Experiment, count: int) -> Interchange:
    """Give each prompt `count` sources that share another answer, each in a different template."""
    return _rewordings(experiment.engine, experiment.require_sampler(), count).within(experiment)


def of_variables(
    experiment: Experiment, variables: Sequence[str], split: Split, count: int, seen: frozenset[Tokens] = frozenset()
) -> Interchange:
    """Draw new prompts, each with one source per variable. The answer should follow the sources' values of them.

    A case is left out if a search has `seen` its base or a source. A file's own cases are parted into the splits.
    """
    if has_counterfactuals(experiment):
        return _own_rows(experiment.engine, split).within(experiment)
    cases = _variables(experiment.engine, experiment.require_sampler(), tuple(variables), split, count, seen)
    return cases.within(experiment)


def has_counterfactuals(experiment: Experiment) -> bool:
    """Say whether the user's rows give the answers that their own causal model predicts."""
    if not any(example.counterfactual for example in experiment.prompts.examples):
        return False
    for example in (
        example for example in experiment.prompts.as_given if not (example.counterfactual and example.answers)
    ):
        raise InputError(f"{example.where}: a counterfactual needs an answer beside it, in every row. Fill both in.")
    if experiment.settings.twins:
        raise NotApplicable(
            "The column counterfactual is about a row's own twin, which --twins replaces. Leave it out."
        )
    return True


def against_counterfactuals(experiment: Experiment) -> Experiment:
    """Return the rows whose answer should change, with the counterfactual as their wrong answer."""
    changing = (one for one in experiment.examples if set(one.answers).isdisjoint(one.counterfactual))
    examples = [replace(one, wrong_answers=one.counterfactual) for one in changing]
    if len(examples) < 2:
        raise NotApplicable("Hardly any row's counterfactual differs from its answer. Add some in which it does.")
    prompts = experiment.prompts.others(experiment.name, examples, Score.LOGIT_DIFF)
    return replace(experiment, engine=experiment.engine.on(prompts), only_rows=None)


def _own_cases(engine: "Engine", rows: Rows) -> Iterator[Case]:
    for base in (engine.examples[row] for row in rows):
        yield Case(base, [replace(base, clean=base.twin)], replace(base, answers=base.counterfactual))


@remembered
def _own_rows(engine: "Engine", split: Split | None) -> _Cases:
    """The search takes up to half of the rows, and trains on two thirds of those. No text is in two splits."""
    prompts, rows = engine.prompts, engine.prompts.rows
    if split is not None:
        order = prompts.distinct(rows)
        if len(order) < 2 * _LEAST_SEARCHED:
            raise NotApplicable(f"Alignment search needs {2 * _LEAST_SEARCHED} distinct rows or more. Add some.")
        searched, rows = divided(prompts, order, min(_MOST_SEARCHED, len(order) // 2))
        if split != Split.TEST and len(searched) > 2:
            rows = divided(prompts, searched, 2 * len(searched) // 3)[split == Split.VALIDATION]
        elif split != Split.TEST:
            rows = ()
    return _set_up(engine, f"counterfactuals{f', {split.name}' if split is not None else ''}", _own_cases(engine, rows))


@remembered
def _other_prompts(engine: "Engine", sampler: Sampler | None, seed: int) -> _Cases:
    pairs = zip(engine.examples, other_prompts(engine, sampler, frozenset(), seed), strict=True)
    return _set_up(engine, "other prompts", (Case(base, [other], other) for base, other in pairs))


@remembered
def _rewordings(engine: "Engine", sampler: Sampler, count: int) -> _Cases:
    templates, rng = sampler.domains[TEMPLATE], sampler.rng("rewordings")
    if len(templates) <= count:
        raise NotApplicable(f"The task needs more than {count} templates to reword a prompt. Add some.")

    def case(base: Example) -> Iterable[Case]:
        for _ in range(_TRIES):
            first, *rest = rng.sample([template for template in templates if template != base.template], count)
            source = sampler.draw({TEMPLATE: first}, rng)
            if source and _differs(base, source):
                others = [sampler.build({**source.variables, TEMPLATE: template}) for template in rest]
                if len(same := [other for other in others if other and other.answers == source.answers]) == len(rest):
                    return [Case(base, [source, *same], source)]
        return []

    return _set_up(engine, "rewordings", (found for base in engine.examples for found in case(base)))


@remembered
def _variables(
    engine: "Engine", sampler: Sampler, variables: tuple[str, ...], split: Split, count: int, seen: frozenset[Tokens]
) -> _Cases:
    own, cases = sampler.of(split), []
    rng = own.rng(f"sources {list(variables)}")
    for base in own.sample(count, or_fewer=True):
        tries = (_variable_case(own, base, variables, rng) for _ in range(_TRIES))
        found = next(filter(None, tries), None)
        if found and seen.isdisjoint(one.clean.tokens for one in (base, *found.sources)):
            cases.append(found)
    return _set_up(engine, f"{' and '.join(variables)}, {split.name}, {count}", cases)


def _variable_case(sampler: Sampler, base: Example, variables: Sequence[str], rng: random.Random) -> Case | None:
    task, sources = sampler.task, []
    for name in variables:
        # The other causal variables differ by chance, so a subspace that carries them too is found out.
        fixed = {TEMPLATE: base.variables[TEMPLATE], **task.source_for(base.variables, name)}
        source = sampler.draw(fixed, rng, length=len(base.clean.tokens))
        if source is None or source.variables[name] == base.variables[name]:
            return None
        sources.append(source)
    changes = {name: source.variables[name] for name, source in zip(variables, sources, strict=True)}
    expected = sampler.build(task.interchanged(base.variables, changes))
    return Case(base, sources, expected) if expected and _differs(base, expected) else None


def _differs(base: Example, expected: Example) -> bool:
    return not set(base.answers) <= set(expected.answers)


def _set_up(engine: "Engine", name: str, cases: Iterable[Case]) -> _Cases:
    usable, prompts = [case for case in cases if _differs(case.base, case.expected)], engine.prompts
    if len(usable) < 2:
        raise NotApplicable(f"No interchange ({name}) changes the right answer. Use prompts whose answers vary.")
    own = engine.on(prompts.others(f"{prompts.name}: {name}", list(map(_example, usable)), Score.LOGIT_DIFF))
    further = zip(*(case.sources[1:] for case in usable), strict=True)
    return _Cases(own, [own.twin, *(Source(tuple(source.clean for source in column)) for column in further)])


def _example(case: Case) -> Example:
    right = case.expected.answers
    wrong = dict.fromkeys(answer for answer in case.expected.wrong_answers + case.base.answers if answer not in right)
    return replace(case.base, twin=case.sources[0].clean, answers=right, wrong_answers=tuple(wrong))
