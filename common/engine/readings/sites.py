"""A unit's values as a user's tensors: reading them from a run, and taking them for a patch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...errors import NonFinite
from ...interventions import Fill, Given, Intervention
from ...models.compute.products import upcast
from ...models.latents.bases import Dictionary
from ...prompts.prompts import Rows
from ...units.directions import Direction
from ...units.graph import Edge, Kind, Node
from ...units.hook_points import EVERY
from ...units.latents import ERROR, Latent
from ...units.sites import Member, Site, Unit
from ..batch import Batch
from ..engine import Engine
from ..records import Record, entries_of


def values_at(engine: Engine, rows: Rows, run: Intervention, site: Site) -> Tensor | list[Tensor]:
    unit, at = _member(site.unit), site.at
    engine.model.require_unchanged()

    def read(batch: Batch) -> list[Tensor]:
        base = engine.record(batch, run.base)
        places = base.batch.prompt_places(0, at)
        values = upcast(_of_unit(engine, base, run, unit, places)).cpu()
        if not values.isfinite().all():
            raise NonFinite
        owners = (places // base.batch.width).cpu()
        return [values[owners == base.batch.row_of_prompt[index]] for index in batch.indices]

    found = {row: own for chunk, part in engine.by_chunk(rows, read) for row, own in zip(chunk, part, strict=True)}
    each = [found[row] for row in rows]
    return each if at is None or engine.examples[0].clean.is_wide(at) else torch.cat(each)


def _of_unit(engine: Engine, base: Record, run: Intervention, unit: Member, places: Tensor) -> Tensor:
    if not isinstance(unit, Node | Direction):
        return _of_latent(engine, base, run, unit, places)
    whole = engine.vector(base, run, _whole(unit).subspace.point, places).flatten(1)
    if isinstance(unit, Node):
        return whole[:, _columns(engine, unit)]
    return whole if unit == unit.basis else (whole.cpu().double() @ torch.as_tensor(_axes(unit)).T).squeeze(1).to(whole)


def _of_latent(engine: Engine, base: Record, run: Intervention, unit: Latent, places: Tensor) -> Tensor:
    """A dictionary would not read back from a vector what a patch wrote there, so its own patches are applied last."""
    own_edits = run.edits.get(unit.vector, ()) if isinstance(engine.basis(unit.basis), Dictionary) else ()
    others = run.patched([Site(unit.basis), Site(unit.error)], Fill.KEEP) if own_edits else run
    values = engine.computed(base, others, [unit], as_patched=True)
    numbers = None if unit.entry == EVERY else torch.tensor([unit.number])
    table = values[unit.vector] if numbers is None else entries_of(values, unit.vector, numbers)
    found = table.index_select(0, places.to(table.device)).to_dense()
    if own_edits:
        (editor := engine.editor_of(base)).load(run)
        found = editor.edited(unit.vector, own_edits, found, places, numbers=numbers)
    return found if numbers is None else found[:, 0]


def as_donor(engine: Engine, rows: Rows, unit: Unit, values: object) -> Given:
    """`values` are one for all prompts, or one for each of the rows."""
    given, shape = _finite(values), _shape(engine, unit := _member(unit))
    if given.shape not in (shape, (1, *shape), (len(rows), *shape)):
        raise ValueError(
            f"A donor for {unit} has the shape {shape}, or {(len(rows), *shape)} with a row for each prompt. This "
            f"one has {given.shape}."
        )
    given = given.reshape(-1, *shape or (1,))
    if isinstance(unit, Direction) and unit != unit.basis:
        given = given @ _axes(unit)
    elif isinstance(unit, Node) and unit.kind == Kind.HEAD:
        given = np.pad(given, [(0, 0), (0, engine.model.graph.head_shape(unit.layer)[1] - shape[0])])
    if len(given) == 1:
        return Given.of(given)
    by_prompt = np.zeros((len(engine.examples), given.shape[1]))
    by_prompt[list(rows)] = given
    return Given.of(by_prompt)


def as_direction(engine: Engine, unit: Unit, vector: object) -> Direction:
    """Return the vector as a direction within this node's output, or within the vector that holds this direction."""
    if not isinstance(unit, Node | Direction):
        raise ValueError(
            f"No vector can be added to {unit}. Name a head, an MLP, or a site like blocks.6.hook_resid_pre."
        )
    engine.admit([whole := _whole(unit)])
    given, row = _finite(vector), np.zeros((1, engine.basis(whole).width))
    part = row[0, _columns(engine, unit) if isinstance(unit, Node) else slice(None)]
    if given.shape not in (part.shape, (1, *part.shape)):
        raise ValueError(f"A vector for {unit} has the shape {part.shape}. This one has {given.shape}.")
    part[:] = given
    return Direction.of(whole.subspace.point, "added", row)


def _member(unit: Unit) -> Member:
    if isinstance(unit, Edge):
        raise ValueError(f"The edge {unit} has no values of its own. Name its sender or its receiver.")
    return unit


def _whole(unit: Node | Direction) -> Direction:
    return unit.basis if isinstance(unit, Direction) else Direction.whole(unit.vector)


def _columns(engine: Engine, node: Node) -> slice:
    if node.kind != Kind.HEAD:
        return slice(0, engine.model.width)
    graph = engine.model.graph
    return slice(first := node.head * graph.head_shape(node.layer)[1], first + graph.component_of[node].width)


def _shape(engine: Engine, unit: Member) -> tuple[int, ...]:
    if isinstance(unit, Node):
        return ((columns := _columns(engine, unit)).stop - columns.start,)
    if unit.number == ERROR:
        raise ValueError(f"{unit} cannot take a tensor. Give a run, Fill.MEAN or Fill.ZERO.")
    if unit.number == EVERY:
        return (engine.basis(unit).width,)
    return (len(unit.subspace.rows),) if isinstance(unit, Direction) and len(unit.subspace.rows) > 1 else ()


def _axes(direction: Direction) -> NDArray[np.float64]:
    """A direction's value is the coordinate along its vector. The rows of a span are made orthonormal in turn."""
    axes, triangle = np.linalg.qr(np.asarray(direction.subspace.rows, float).T)
    return np.asarray((axes * np.copysign(1, triangle.diagonal())).T)


def _finite(values: object) -> NDArray[np.float64]:
    given = torch.as_tensor(values).detach().cpu().double().numpy().copy()
    if not np.isfinite(given).all():
        raise ValueError("The tensor holds a number that is not finite.")
    return given
