"""The plain back end: one pass through TransformerLens hooks for each intervention, from its first patched layer on."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ..errors import NotApplicable
from ..interventions import Intervention
from ..models.compute.products import linear
from ..models.hooked import Hook, keeping
from ..models.model import Model
from ..reporter import Done
from ..units.graph import EMBED, LOGITS, QKV
from ..units.hook_points import HookPoint, Signal, outputs_and_streams
from .backend import Backend, Outputs, Pass
from .batch import Batch, Positions
from .decoder import Copies, Decoder
from .editor import Editor
from .embeddings import model_input, other_tokens
from .own_cache import OwnCache, Rereading
from .records import Record, RecordCache
from .resuming import Resumer
from .wiring import Changes, Wiring

_BY_KEY = Signal.SCORES, Signal.PATTERN


class HooksBackend(Backend):
    """Serves any decoder. It computes every token and every node, so it assumes nothing of the attention's mask."""

    name = "hooks"
    trace_cost = 16
    input_signals = (Signal.HEAD_INPUTS,)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._resumer = Resumer(model)

    def forward(
        self, batch: Batch, hooks: Sequence[Hook] = (), base: Record | None = None, start: Positions | None = None
    ) -> Pass:
        model, (tokens, shift), first = self._model, model_input(self._model, batch), 0
        if base and base.batch.source is batch.source:
            first = self._resumer.start_for(min((hook.point.layer for hook in hooks), default=0))
        shifting = [] if shift is None or first else [Hook(EMBED.vector, lambda stream, _: stream + shift)]
        ids, inputs = model.inputs(tokens, (other_tokens(batch), batch.source.blend) if batch.source.towards else None)
        with self._resumer.from_layer(first, base.values if base else {}) as resuming:
            run = model.wrapped.run(ids, [*resuming, *shifting, *hooks], **inputs)
            output = model.output_of(run, batch.scored.places)

        def attend(layer: int, streams: Sequence[Tensor]) -> Tensor:
            n_heads = len(model.graph.heads_in(layer))
            return run.attend(layer, torch.stack(list(streams), dim=1)[:, None].expand(-1, n_heads, -1, -1))

        return Pass(run.places, output, attend)

    def hooks(self, run: Intervention, editor: Editor) -> list[Hook]:
        tower, cuts_embedding = self._model.tower, run.has_edges and (run.rest or EMBED.vector in Wiring.of(run).sent)
        if tower and tower.family.feeds_later_layers and cuts_embedding and editor.batch.tokens(run.base).min() < 0:
            raise NotApplicable(
                f"{self._model.name} adds the image to the stream again after its first layers, by no edge that could "
                "be cut. Use --level nodes, or edges between heads and MLPs."
            )
        return editor.hooks(run) + (_EdgeHooks(run, editor).hooks() if run.has_edges else [])

    def record(self, batch: Batch, records: RecordCache, like: Record | None = None) -> Record:
        values: dict[HookPoint, Tensor] = {}
        hooks = keeping(outputs_and_streams(self._model.graph.n_layers), values)
        return Record(batch, values, self.forward(batch, hooks).output)

    def run(self, runs: Sequence[Intervention], editor: Editor, records: RecordCache, done: Done) -> Outputs:
        for run in runs:
            yield [run], self.forward(editor.batch, self.hooks(run, editor), editor.base).output[None]
            done(1)

    def decoder(self, copies: Copies, records: RecordCache) -> Decoder:
        """In a cache, the columns of attention's scores are not the positions by which a block names its keys."""
        rereading = Rereading(self, copies)
        if any(hook.point.signal in _BY_KEY for hooks in copies.hooks for hook in hooks):
            return rereading
        return OwnCache(self._model, copies, rereading)

    def bytes_to_decode(self, run: Intervention, batch: Batch) -> int:
        return int(batch.size * self._model.bytes_per_token * self.decoding_cost([run], batch))

    def decoding_cost(self, runs: Sequence[Intervention], batch: Batch) -> float:
        return 0.5

    def input_gradients(
        self, layer: int, stream: Tensor, values: Sequence[Tensor], gradients: Sequence[Tensor]
    ) -> Tensor:
        return gradients[0].flatten(1, 2)


class _EdgeHooks:
    """Gives each input the reference stream and the changes of its own edges, as `wiring` describes."""

    def __init__(self, run: Intervention, editor: Editor) -> None:
        self._wiring, self._editor, model, batch = Wiring.of(run), editor, editor.model, editor.batch
        table = torch.empty(len(self._wiring.changes), batch.size, model.width, dtype=model.dtype, device=batch.device)
        self._changes = Changes(editor, run.rest, torch.arange(batch.size, device=batch.device), table)
        # The reference stream less the live one, as it is now and as it was before the current layer.
        self._drift = self._drift_before = table.new_zeros(table.shape[1:])

    def hooks(self) -> list[Hook]:
        graph, wiring = self._editor.model.graph, self._wiring
        outputs = {node.vector for node in graph.senders} if wiring.run.rest else wiring.sent
        inputs = {node.reads for node in (*graph.senders[1:], LOGITS)} if wiring.run.rest else wiring.received
        layers = range(min((point.layer for point in (*outputs, *inputs)), default=0), graph.n_layers)
        return [
            *(Hook(point, partial(self._send, point)) for point in outputs),
            *(Hook(Signal.STREAM.at(layer), self._begin_layer) for layer in layers),
            *(Hook(point, partial(self._receive, point)) for point in inputs),
        ]

    def _begin_layer(self, stream: Tensor, places: Tensor) -> Tensor:
        self._drift_before = self._drift
        return stream

    def _send(self, point: HookPoint, live: Tensor, places: Tensor) -> Tensor:
        reference = self._changes.reference(point, live)
        self._changes.send(point, self._wiring.sent.get(point, ()), live, reference)
        if self._wiring.run.rest is None:  # the reference is the live stream
            return live
        change = self._editor.as_written(point, reference) - self._editor.as_written(point, live)
        if point.signal == Signal.HEADS:
            change = linear(change.flatten(1), self._editor.model.output_weight(point.layer).flatten(0, 1).T)
        self._drift = self._drift + change.to(self._drift.device)
        return live

    def _receive(self, point: HookPoint, streams: Tensor, places: Tensor) -> Tensor:
        is_heads, inputs = point.signal == Signal.HEAD_INPUTS, self._wiring.received.get(point, {})
        reads_before = is_heads or (point.signal == Signal.MLP_STREAM and self._editor.model.graph.parallel)
        drift = (self._drift_before if reads_before else self._drift).to(streams.device)
        reference = (streams[:, 0, 0] if is_heads else streams) + drift
        own = self._changes.added(reference, list(inputs.values()), {}) if inputs else reference[None]
        if not is_heads:
            return own[0]
        if not inputs:
            return reference[:, None, None].expand_as(streams)
        by_name = reference.repeat(len(QKV), streams.shape[1], 1, 1)  # as the products read them
        for (head, name), stream in zip(inputs, own, strict=True):
            by_name[QKV.index(name), head] = stream
        return by_name.permute(2, 1, 0, 3)
