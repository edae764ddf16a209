"""True and false claims, judged as the product judges them, but with no detail and no null that cannot matter."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from circuit_assay import Experiment, NotApplicable, Protocol
from circuit_assay.common.circuits.circuit import Circuit, Role
from circuit_assay.common.evaluation import null
from circuit_assay.common.evaluation.metric import Metric, Threshold
from circuit_assay.common.evaluation.results import MetricResult, NullSummary
from circuit_assay.common.evaluation.scripts import all_scripts, find_script
from circuit_assay.common.evaluation.verdicts import judged, verdict
from circuit_assay.common.levels import HEADS
from circuit_assay.common.stats.arithmetic import Array
from circuit_assay.common.stats.intervals import intervals, template_interval
from circuit_assay.common.units.graph import Graph

PROTOCOLS = [script for script in all_scripts().values() if isinstance(script, Protocol)]
PROTOCOLS.remove(find_script("hypothesis_tests"))  # its tests have random circuits of their own
TESTS = {protocol: [(metric, bar) for metric, bar in protocol.table if bar] for protocol in PROTOCOLS}
EVERY_TEST = [test for tests in TESTS.values() for test in tests]
KINDS = ("true", "random", "role removed", "idle added", "roles swapped")

Observation = tuple[str, str, bool]  # a row, a column, and whether it counts there


def without(circuit: Circuit, name: str) -> Circuit:
    roles = tuple(role for role in circuit.roles if role.name != name)
    return replace(
        circuit, roles=roles, pathways=tuple(p for p in circuit.pathways if name not in (p.sender, p.receiver))
    )


def padded(circuit: Circuit, graph: Graph, rng: random.Random) -> Circuit:
    """Each head gets a companion from outside the circuit, in its layer and role."""
    others = HEADS.null(circuit, graph).stand_ins(rng)
    return replace(circuit, roles=tuple(replace(r, nodes=(*r.nodes, *map(others.get, r.heads))) for r in circuit.roles))


def swapped(circuit: Circuit, one: Role, other: Role) -> Circuit:
    nodes = {one.name: other.nodes, other.name: one.nodes}
    return replace(circuit, roles=tuple(replace(r, nodes=nodes.get(r.name, r.nodes)) for r in circuit.roles))


class Trial:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.value, self.summary = cache(self._value), cache(self._summary)

    def passes(self, metric: Metric, bar: Threshold, circuit: Circuit) -> bool:
        value = self.value(metric, circuit)
        if value is not None and metric.null and metric.null.subtracted:
            # The bar is the best of 19, so an early random circuit that does as well saves the cost of the others.
            experiment = null.narrowed(metric, self._experiment)
            rivals = null.random_circuits(experiment.with_circuit(circuit), null.LEAST_CIRCUITS)
            if any(null.values_of(metric, experiment, [rival])[0] >= value for rival in rivals):
                return False
        return self._result(metric, bar, circuit, with_null=False).outcome == "pass"

    def passing(self, metric: Metric, bar: Threshold, circuits: Sequence[Circuit]) -> list[Circuit]:
        null.values_of(metric, self._experiment, circuits)  # so that the engine gets all their runs at once
        return [circuit for circuit in circuits if self.passes(metric, bar, circuit)]

    def meets(self, protocol: Protocol, circuit: Circuit) -> bool:
        """Every threshold."""
        return all(self.passes(metric, bar, circuit) for metric, bar in TESTS[protocol])

    def beats_null(self, protocol: Protocol, circuit: Circuit) -> bool:
        """The verdict of a circuit that meets every threshold."""
        results = [self._result(metric, bar, circuit, with_null=True) for metric, bar in TESTS[protocol]]
        experiment = self._experiment.with_circuit(circuit)

        def further(row: int, circuits: Sequence[int]) -> Array:
            return null.further_values(TESTS[protocol][row][0], experiment, circuits)

        tested = Protocol(protocol.name, protocol.about.text, TESTS[protocol])
        return verdict(tested, results, experiment.settings.n_null, further).verdict == "pass"

    def _summary(self, metric: Metric, circuit: Circuit) -> NullSummary | None:
        experiment = self._experiment.with_circuit(circuit)
        return null.compare_with_null(metric, experiment, metric(experiment))

    def _value(self, metric: Metric, circuit: Circuit) -> float | None:
        try:
            return float(metric(self._experiment.with_circuit(circuit)).value)
        except NotApplicable:
            return None

    def _result(self, metric: Metric, bar: Threshold, circuit: Circuit, with_null: bool) -> MetricResult:
        value, subtracted = self.value(metric, circuit), metric.null and metric.null.subtracted
        summary = self.summary(metric, circuit) if value is not None and (with_null or subtracted) else None
        if subtracted:
            value = summary and value - summary.p95
        blank = dict.fromkeys(("metric", "id", "model", "task", "headline", "title"), metric.name)
        return judged(MetricResult(**blank, n_prompts=0, value=value, null=summary), bar)


def covers(metric: Metric, experiment: Experiment, truth: float | None, n_templates: int = 0) -> Iterator[bool]:
    """Whether the interval holds the truth. Nothing, if the metric does not apply.

    With a number of templates, it is the interval for other wordings.
    """
    with suppress(NotApplicable):
        value = metric(experiment).value
        float(value)
        (bounds,) = intervals([value])
        if bounds and truth is not None:
            bounds = template_interval(value, bounds, n_templates) if n_templates else bounds
            yield bounds[0] - 1e-9 <= truth <= bounds[1] + 1e-9


def print_table(observations: Iterable[Observation], rows: Sequence[str], columns: Sequence[str]) -> None:
    """A cell is a share. Where its number of draws is not its column's usual one, that follows it."""
    cells = defaultdict(list)
    for row, column, counts in observations:
        cells[row, column].append(counts)
    usual = {column: max(len(cells[row, column]) for row in rows) for column in columns}

    def text(row: str, column: str) -> str:
        flags = cells[row, column]
        if len(flags) < 2:
            return "".join("yes" if flag else "no" for flag in flags)
        return f"{sum(flags) / len(flags):.1%}".replace(".0%", "%") + f" of {len(flags)}" * (
            len(flags) != usual[column]
        )

    print("\n| |", " | ".join(f"{column} ({usual[column]})" for column in columns), "|")
    print("|" + " --- |" * (len(columns) + 1))
    for row in rows:
        print(f"| `{row}` |", " | ".join(text(row, column) for column in columns), "|", flush=True)
