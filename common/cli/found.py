"""What `discover` shows of the units that it found: their effects and roles, on prompts that played no part in it."""

from contextlib import suppress

from rich.console import Console

from ..circuits.circuit import Circuit
from ..errors import NonFinite, NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.setup import at_level
from ..files.text import printable
from ..levels import level_for
from ..methods.discovery import Discovery
from ..methods.operations import following_rules
from ..report.numbers import interval, number
from ..report.terminal.console import new_table
from ..stats.estimates import prepare
from ..stats.intervals import intervals
from ..units.graph import Node


def show_heads(experiment: Experiment, circuit: Circuit, console: Console) -> None:
    experiment = experiment.with_circuit(circuit)
    effects = {node: experiment.noising(circuit.sites([node])) for node in circuit.nodes}
    with suppress(NotApplicable, NonFinite):  # few prompts may show no gap
        values, bounds = list(map(float, effects.values())), intervals(list(effects.values()))
        roles = {node: role.name for role in circuit.roles for node in role.nodes} if circuit.has_roles else {}
        follows = _follows(experiment) if roles else {}
        table = new_table(experiment.level.unit, *["role", "follows its rules"] * bool(roles), "effect", "95% interval")
        for node, value, own in zip(effects, values, bounds, strict=True):
            about = [printable(roles[node]), number(follows.get(node))] if roles else []
            table.add_row(str(node), *about, number(value), interval(own))
        prompts = f"{experiment.n_prompts} other prompts"
        console.print(f"The share of the gap that is lost without each, on {prompts}:", table, sep="\n")
        kept = experiment.faithfulness_of(circuit.nodes)
        console.print(f"Alone{', at their positions,' * bool(circuit.labels)} they keep {kept:z.0%} of the effect.")


def show_layers(experiment: Experiment, found: Discovery, console: Console) -> None:
    """Give the effect of each layer's direction beside that of the whole vector there."""
    claims = found.by_layer.values()
    directions = [claim.latents[0] for claim in claims]
    experiment = at_level(experiment, level_for(found.circuit), Circuit.of(directions))
    sites = [claim.roles[0].sites(claim.latents) for claim in claims]
    effects = [experiment.noising(own) for own in (*sites, *map(experiment.level.whole_sites, claims))]
    with suppress(NotApplicable, NonFinite):
        prepare(effects)
        cells = [(number(float(one)), interval(own)) for one, own in zip(effects, intervals(effects), strict=True)]
        table = new_table("layer", "the direction", "95% interval", "the whole vector", "95% interval", "")
        for layer, direction, own, whole in zip(found.by_layer, directions, cells, cells[len(sites) :], strict=False):
            table.add_row(str(layer), *own, *whole, "written" if direction in found.circuit.latents else "")
        console.print(
            f"The share of the gap that is lost without it, on {experiment.n_prompts} other prompts:", table, sep="\n"
        )


def _follows(experiment: Experiment) -> dict[Node, bool]:
    with suppress(NotApplicable):
        if experiment.level.proposes_roles:
            return {head: bool(flag.point) for head, flag in following_rules(experiment)[1].items()}
    return {}
