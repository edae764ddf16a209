"""A variable's subspace is trained on some prompts, has its rank chosen on others, and is tested on a third set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ..circuits.circuit import Role
from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..memo import remembered
from ..prompts.pairs import Tokens
from ..runs import Run
from ..settings import Settings
from ..stats.estimates import Estimate, prepare
from ..tasks.sampling import Split
from ..units.graph import Node
from ..units.sites import Site
from .interchange import Interchange, has_counterfactuals, of_variables

if TYPE_CHECKING:
    from ..engine.engine import Engine

RANKS = (1, 4, 16)
FEW_PROMPTS = 16  # The null trains and validates on so many, and so does a run with no more prompts than that.
_TRAINING_PROMPTS, _VALIDATION_PROMPTS = 64, 32
_AS_GOOD = 0.1  # A lower rank wins unless a higher one beats it on validation by more than this.


@dataclass(frozen=True, eq=False)
class AlignedSubspace:
    """Directions in some heads' outputs that act as a variable."""

    variable: str
    heads: tuple[Node, ...]
    rank: int
    sites: Sequence[Site]  # of its directions
    seen: frozenset[Tokens]  # These texts served to train it or to choose its rank.
    validation: dict[int, float]  # This holds the interchange accuracy of each rank that was tried.


def carried_variables(experiment: Experiment) -> list[str]:
    """Return the task's causal variables that some role's heads are said to carry, the main one first."""
    if has_counterfactuals(experiment):
        return [_variable_of_rows(experiment)]
    if not experiment.sampler:
        raise NotApplicable("This needs the answers of a causal model. Add a column counterfactual, or use a task.")
    carried = {name for role in experiment.roles if role.heads for name in role.variables}
    causal = experiment.sampler.task.causal
    if not carried.intersection(causal):
        raise NotApplicable(
            f"No role carries a causal variable of the task ({', '.join(causal)}). Add `variable:` to one."
        )
    return [name for name in causal if name in carried]


def _variable_of_rows(experiment: Experiment) -> str:
    """The column `counterfactual` is about one variable. Where no role declares any, all the claim's heads carry it."""
    declared = sorted({name for role in experiment.circuit.roles if role.heads for name in role.variables})
    meant = experiment.settings.variable or (declared or ["the variable"])[0]
    if declared and (meant not in declared or (declared[1:] and not experiment.settings.variable)):
        raise NotApplicable(f"Say with --variable which of {', '.join(declared)} the column counterfactual is about.")
    return meant


def learn(
    experiments: Sequence[Experiment], variable: str, besides: Sequence[AlignedSubspace | None] | None = None
) -> list[AlignedSubspace]:
    """Learn a subspace for each experiment. Their circuits must have one shape, and their prompts must be the same.

    If `besides` is given, each new subspace is orthogonal to the corresponding one there.
    """
    first, targets = experiments[0], []
    max_prompts = FEW_PROMPTS if len(first.rows) <= FEW_PROMPTS else first.max_prompts
    for experiment, beside in zip(experiments, besides or [None] * len(experiments), strict=True):
        sites = tuple(site for role in _last_carriers(experiment, variable) for site in role.sites(role.heads))
        targets.append(_Target(sites, beside if beside and any(site.unit in beside.heads for site in sites) else None))
    sampler, seed = first.sampler, first.settings.seed
    known = _learned(first.engine, sampler, seed, max_prompts, variable)
    if new := [target for target in dict.fromkeys(targets) if target not in known]:
        plain = Experiment(first.engine, Settings(seed=seed), sampler=sampler, max_prompts=max_prompts)
        known.update(zip(new, _search(plain, variable, new), strict=True))
    return [known[target] for target in targets]


class _Target(NamedTuple):
    sites: tuple[Site, ...]
    beside: AlignedSubspace | None

    @property
    def heads(self) -> tuple[Node, ...]:
        return tuple(sorted({site.unit for site in self.sites if isinstance(site.unit, Node)}))


@remembered
def _learned(engine: "Engine", *circumstances: object) -> dict[_Target, AlignedSubspace]:
    return {}


def _search(experiment: Experiment, variable: str, targets: Sequence[_Target]) -> Iterator[AlignedSubspace]:
    from ..engine.gradients.subspaces import SearchSpace, train_in_heads

    cases = of_variables(experiment, [variable], Split.TRAIN, _TRAINING_PROMPTS)
    validation = of_variables(experiment, [variable], Split.VALIDATION, _VALIDATION_PROMPTS, cases.texts)
    training, seen = cases.experiment, cases.texts | validation.texts
    searches = [SearchSpace(target.sites, target.beside.sites if target.beside else ()) for target in targets]
    trained = train_in_heads(training.engine, training.rows, searches, RANKS, experiment.settings.seed)
    candidates = [
        [AlignedSubspace(variable, target.heads, *one, seen, {}) for one in zip(RANKS, sites, strict=True)]
        for target, sites in zip(targets, trained, strict=True)
    ]
    accuracies = {one: validation.accuracy(swapped(validation, [one])) for own in candidates for one in own}
    prepare(accuracies.values())
    for own in candidates:
        scores = {one.rank: float(accuracies[one]) for one in own}
        yield replace(next(c for c in own if scores[c.rank] >= max(scores.values()) - _AS_GOOD), validation=scores)


def held_out_accuracy(experiment: Experiment, *subspaces: AlignedSubspace) -> Estimate:
    """Return the interchange accuracy of swapping these subspaces together, each from a source of its own."""
    variables = [subspace.variable for subspace in subspaces]
    seen = frozenset(text for subspace in subspaces for text in subspace.seen)
    cases = of_variables(experiment, variables, Split.TEST, len(experiment.prompts.examples), seen)
    return cases.accuracy(swapped(cases, subspaces))


def swapped(cases: Interchange, subspaces: Sequence[AlignedSubspace]) -> Run:
    run = cases.experiment.clean
    for source, subspace in zip(cases.sources, subspaces, strict=True):
        run = run.patch(subspace.sites, source)
    return run


def _last_carriers(experiment: Experiment, variable: str) -> list[Role]:
    """Return the roles that carry the variable and hand it to no other such role."""
    roles = [role for role in experiment.circuit.roles if role.heads]
    carriers = {role.name: role for role in [role for role in roles if variable in role.variables] or roles}
    senders = {p.sender for p in experiment.circuit.pathways if p.receiver in carriers and p.receiver != p.sender}
    return [role for name, role in carriers.items() if name not in senders] or list(carriers.values())
