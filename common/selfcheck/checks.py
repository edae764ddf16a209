"""Each check makes an edit with plain hooks, and returns what sets an experiment's result against that.

Most patch many units at once, since in half precision one unit's effect is lost in the rounding.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..engine.gradients.latents import cell_attributions
from ..errors import InputError, NotApplicable
from ..experiment.experiment import Experiment
from ..interventions import Fill
from ..models.latents.bases import LoadedDictionary
from ..models.latents.dictionaries import neurons_of
from ..runs import Run
from ..stats.arithmetic import Array
from ..units.directions import Direction
from ..units.graph import EMBED, LOGITS, Edge, Kind, Node, inputs_of
from ..units.hook_points import EVERY
from ..units.latents import Feature, Neuron
from ..units.sites import Site, Unit
from .plain import Plain, wide
from .trial import Trial, on_host

Comparison = Callable[[Experiment], tuple[Array, Array, Array]]  # the effects, the rounding and our differences

_NEW_TOKENS = 8


def _of_scores(trial: Trial, plain: Callable[[Plain], Tensor], ours: Callable[[Experiment], Run]) -> Comparison:
    expected, rounding = trial.plain(plain)
    return lambda experiment: (expected - trial.unpatched, rounding, ours(experiment).score.values - expected)


def _noised(units: Iterable[Unit], experiment: Experiment) -> Run:
    return experiment.clean.patch(map(Site, units), experiment.twin)


def _half(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if (node.layer + node.head) % 2 == 0]


def no_patch(trial: Trial) -> Comparison:
    return _of_scores(trial, lambda plain: plain.score(of_twin=True), lambda experiment: experiment.twin)


def heads(trial: Trial) -> Comparison:
    chosen = _half(trial.model.graph.heads)
    return _of_scores(trial, lambda plain: plain.patched(trial.outputs(chosen)), partial(_noised, chosen))


def heads_at_positions(trial: Trial) -> Comparison:
    """They take the twin's values at the middle token, and zero at the scored one."""
    chosen, scored = _half(trial.model.graph.heads), 0 if trial.model.interface.is_encoder else -1

    def mix(twin: Tensor, own: Tensor) -> Tensor:
        middle = own.shape[1] // 2
        own[:, middle], own[:, scored] = twin[:, middle], 0
        return own

    def ours(experiment: Experiment) -> Run:
        run = experiment.clean.patch([Site(node, "middle") for node in chosen], experiment.twin)
        return run.patch([Site(node, experiment.examples[0].clean.scored_at) for node in chosen], Fill.ZERO)

    return _of_scores(trial, lambda plain: plain.patched(trial.outputs(chosen), mix), ours)


def _mlps(trial: Trial) -> Sequence[Node]:
    if not trial.model.graph.mlps:
        raise NotApplicable("The model has no MLPs that can be patched.")
    return trial.model.graph.mlps


def mlps(trial: Trial) -> Comparison:
    chosen = _mlps(trial)[::-2]
    return _of_scores(trial, lambda plain: plain.patched(trial.outputs(chosen)), partial(_noised, chosen))


def edges(kind: Kind, trial: Trial) -> Comparison:
    """They lead to the logits, or to the last MLP or half of the last heads, from half of the nodes before those."""
    model, graph = trial.model, trial.model.graph
    if kind == Kind.LOGITS:
        receivers = [LOGITS]
    else:
        receivers = [*_mlps(trial)[-1:]] if kind == Kind.MLP else [*graph.heads_in(graph.heads[-1].layer)[::2]]
    model.require_edges(into=receivers)
    before = graph.senders[1 : graph.n_feeding(receivers[0])]
    # Under a norm after attention, only all of a layer's heads together write what a plain hook can hold.
    senders = [node for node in before if node.layer % 2 == 0] if model.couples_heads else _half(before)
    sent, others = [trial.modules.stream(0), *trial.outputs(senders)], trial.outputs(sorted({*before} - {*senders}))
    received = [] if kind == Kind.LOGITS else trial.outputs(receivers)
    chosen = [Edge(one, node, name) for one in (EMBED, *senders) for node in receivers for name in inputs_of(node)]
    return _of_scores(trial, lambda plain: plain.path_patched(sent, others, received), partial(_noised, chosen))


def neurons(trial: Trial) -> Comparison:
    try:
        widths = {name.owner: basis.width for name, basis in list(neurons_of(trial.model).items())[::-2][:4]}
    except InputError as error:
        raise NotApplicable(str(error)) from error
    vectors = [trial.modules.neurons(layer, slice(1, None, 2)) for layer in widths]
    chosen = [Neuron(layer, number) for layer, width in widths.items() for number in range(1, width, 2)]
    return _of_scores(trial, lambda plain: plain.patched(vectors), partial(_noised, chosen))


def features(trial: Trial) -> Comparison:
    """The dictionary is a random ReLU autoencoder of the stream."""
    point, stream, axes = trial.middle
    rows = torch.randn(4 * len(axes), len(axes), generator=torch.Generator().manual_seed(0)) @ axes / len(axes) ** 0.5
    rows = rows.to(trial.model.device, torch.promote_types(trial.model.dtype, rows.dtype))

    def mix(twin: Tensor, own: Tensor) -> Tensor:
        some: Tensor = rows[::2].to(own.device)
        return own + ((wide(twin) @ some.T).relu() - (wide(own) @ some.T).relu()) @ some

    def ours(experiment: Experiment) -> Run:
        extent = point, point, len(rows), point.layer
        dictionary = LoadedDictionary(*extent, "random", lambda read: (read @ rows.T).relu(), rows, 0 * rows[0])
        engine = experiment.engine.on(experiment.prompts, {Feature("random", EVERY): dictionary})
        return _noised((Feature("random", n) for n in range(0, len(rows), 2)), experiment.on_engine(engine))

    return _of_scores(trial, lambda plain: plain.patched([stream], mix), ours)


def directions(trial: Trial) -> Comparison:
    point, stream, axes = trial.middle

    def mix(twin: Tensor, own: Tensor) -> Tensor:
        rows = axes.to(own.device, wide(own).dtype)
        return own + (wide(twin) - own) @ rows.T @ rows

    subspace = Direction.of(point, "subspace", axes.numpy())
    return _of_scores(trial, lambda plain: plain.patched([stream], mix), partial(_noised, [subspace]))


def _of_gradients(trial: Trial, ours: Callable[[Experiment], Array]) -> Comparison:
    expected, rounding = trial.plain(lambda plain: plain.attributions(trial.heads.values()))
    return lambda experiment: (expected, rounding, ours(experiment) - expected)


def head_gradients(trial: Trial) -> Comparison:
    def ours(experiment: Experiment) -> Array:
        cells = experiment.selection.read(cell_attributions, Kind.HEAD, (None,), experiment.clean.source).values
        return np.stack([cells[:, node.layer, 0, node.head] for node in trial.heads], 1)

    return _of_gradients(trial, ours)


def edge_gradients(trial: Trial) -> Comparison:
    """Those of the edges that leave a head add up to the head's own."""
    trial.model.require_edges()
    if trial.model.couples_heads:
        raise NotApplicable("A norm follows attention, so a head's edges do not add up to a gradient of plain hooks.")
    return _of_gradients(trial, lambda experiment: experiment.ranking.attributions(experiment.clean.source)[1])


def generation(trial: Trial) -> Comparison:
    """Under a steering vector, each of our tokens must be the likeliest with plain hooks, after those before it.

    So a near tie that rounding decides does not spoil the rest of a response.
    """
    model, (point, stream, _), batch = trial.model, trial.middle, trial.batches[-1]
    count = min(_NEW_TOKENS, model.context + 1 - batch.clean.shape[1])
    size = np.median(on_host(batch.read([stream], batch.clean)[stream]).std(-1))
    vector = torch.randn(model.width, generator=torch.Generator().manual_seed(0)) * size / 2
    steering = [(stream, lambda own: own + vector.to(own.device))]

    def compare(experiment: Experiment) -> tuple[Array, Array, Array]:
        run = experiment.clean.add([Site(Direction.of(point, "added", vector[None].numpy()))], 1)
        responses = [response.tokens for response in run.responses(count, 0)]
        for tokens in responses:
            if {*tokens[:-1]} & {*model.stop_tokens} or not (len(tokens) == count or tokens[-1] in model.stop_tokens):
                raise RuntimeError("A response does not end where the model ends it.")
        is_written = np.arange(count) < np.array(list(map(len, responses)))[:, None]
        padded = torch.tensor([[*tokens, *[0] * (count - len(tokens))] for tokens in responses])
        parts = {id(one.clean): part for one, part in zip(trial.batches, padded.split(len(batch.clean)), strict=True)}
        leads, rounding = trial.plain(lambda plain: plain.leads(parts[id(plain.clean)], steering))
        unsteered = np.concatenate([on_host(plain.leads(parts[id(plain.clean)])) for plain in trial.batches])
        return unsteered.clip(max=0) * is_written, rounding * is_written, leads.clip(max=0) * is_written

    return compare


def after_opening(check: Callable[[Trial], Comparison], trial: Trial) -> Comparison:
    compare = check(own := trial.after_opening)
    return lambda experiment: compare(own.experiment(experiment.engine.backend.name))


CHECKS: dict[str, Callable[[Trial], Comparison]] = {
    "no patch": no_patch,
    "heads": heads,
    "heads at positions": heads_at_positions,
    "MLPs": mlps,
    "edges into heads": partial(edges, Kind.HEAD),
    "edges into an MLP": partial(edges, Kind.MLP),
    "edges into logits": partial(edges, Kind.LOGITS),
    "neurons": neurons,
    "features": features,
    "directions": directions,
    "gradients of heads": head_gradients,
    "gradients of edges": edge_gradients,
    "steered generation": generation,
    "heads, system prompt": partial(after_opening, heads),
    "generation, system prompt": partial(after_opening, generation),
}
