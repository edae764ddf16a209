"""What `discover` shows of the units that it found: their effects and roles, on prompts that played no part in it."""

from contextlib import suppress

from rich.console import Console

from ..circuits.circuit import Circuit
from ..errors import NonFinite, NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.setup import at_level
from ..files.text import printable
from ..levels import level_for
from ..methods.direction_search import effect_of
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
    """Give the effect of each layer's direction and, if the prompts have twins, that of the whole vector there."""
    claims = found.by_layer.values()
    experiment = at_level(experiment, level_for(found.circuit), Circuit.of(one for c in claims for one in c.latents))
    columns = {"the direction": [effect_of(experiment, claim) for claim in claims]}
    about = "The score with the vector added, less that with it subtracted"
    if experiment.prompts.has_twins:
        columns["the whole vector"] = [experiment.noising(experiment.level.whole_sites(claim)) for claim in claims]
        about = "The share of the gap that is lost without it"
    with suppress(NotApplicable, NonFinite):
        prepare(effects := [effect for column in columns.values() for effect in column])
        cells = {one: (number(float(one)), interval(own)) for one, own in zip(effects, intervals(effects), strict=True)}
        table = new_table("layer", *(header for name in columns for header in (name, "95% interval")), "")
        for (layer, claim), *own in zip(found.by_layer.items(), *columns.values(), strict=True):
            mark = "written" if claim.roles == found.circuit.roles else ""
            table.add_row(str(layer), *(cell for effect in own for cell in cells[effect]), mark)
        console.print(f"{about}, on {experiment.n_prompts} other prompts:", table, sep="\n")


def show_trials(found: Discovery, console: Console) -> None:
    table = new_table("tried", *next(iter(found.trials.values())))
    for name, trial in found.trials.items():
        table.add_row(name, *map(number, trial.values()))
    console.print(
        "These are on prompts of the search, so they flatter. `review` judges the claim on others.", table, sep="\n"
    )


def _follows(experiment: Experiment) -> dict[Node, bool]:
    with suppress(NotApplicable):
        if experiment.level.proposes_roles:
            return {head: bool(flag.point) for head, flag in following_rules(experiment)[1].items()}
    return {}
