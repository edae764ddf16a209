"""What the engine asks of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from jaxtyping import Float, Int
from torch import Tensor

from ..interventions import Intervention
from ..models.hooked import Hook, reached
from ..models.model import Model
from ..reporter import Done
from ..units.hook_points import Signal
from .batch import Batch, Positions
from .decoder import Copies, Decoder
from .editor import Editor
from .records import Record, RecordCache

Outputs = Iterator[tuple[Sequence[Intervention], Float[Tensor, "runs tokens *features"]]]  # a few runs at a time


class Pass(NamedTuple):
    """A finished forward pass, whose hooks saw the tokens at `places`."""

    places: Int[Tensor, " tokens"]
    output: Tensor  # at the scored tokens, as `Model.logits_from` takes it
    # Repeats a layer's attention with its queries, keys and values read from three given streams.
    attend: Callable[[int, Sequence[Tensor]], Float[Tensor, "tokens heads d_head"]]


class Backend(ABC):
    """A way to compute runs on one batch."""

    name: str
    trace_cost: int  # the memory of a pass with gradients, in records
    input_signals: tuple[Signal, ...]  # `input_gradients` takes the values and gradients of these

    def __init__(self, model: Model) -> None:
        self._model = model

    @abstractmethod
    def forward(
        self, batch: Batch, hooks: Sequence[Hook] = (), base: Record | None = None, start: Positions | None = None
    ) -> Pass:
        """Run the batch with hooks. A back end may skip what the run shares with `base`, an unpatched record.

        The hooks must then change nothing before the positions `start`, and they may not be shown earlier tokens.
        """

    def until_read(
        self, batch: Batch, hooks: Sequence[Hook], base: Record, start: Positions, readers: Sequence[Hook]
    ) -> None:
        """Make the pass of `forward`, but end it with the last layer that the `readers` among its hooks see."""
        last = max((hook.point for hook in readers), default=Signal.STREAM.at(0))
        end = Signal.STREAM.at(last.layer + (last.signal != Signal.STREAM))
        reached(end, lambda stop: self.forward(batch, [*hooks, stop], base, start))

    def hooks(self, run: Intervention, editor: Editor) -> list[Hook]:
        """Return the hooks with which `forward` makes a run's edits. Only the hooks back end has any for edges."""
        return editor.hooks(run)

    @abstractmethod
    def record(self, batch: Batch, records: RecordCache, like: Record | None = None) -> Record:
        """Record an unpatched run. `like` is another of the same prompts, whose opening tokens may be reused."""

    @abstractmethod
    def run(self, runs: Sequence[Intervention], editor: Editor, records: RecordCache, done: Done) -> Outputs:
        """Compute patched runs of the editor's base, in any order. `done` is told of each finished run."""

    @abstractmethod
    def decoder(self, copies: Copies, records: RecordCache) -> Decoder:
        """Return what generates from these runs."""

    @abstractmethod
    def bytes_to_decode(self, run: Intervention, batch: Batch) -> int:
        """Return the memory that a decoder needs for one more run."""

    @abstractmethod
    def decoding_cost(self, runs: Sequence[Intervention], batch: Batch) -> float:
        """Return the memory that a decoder of any of these runs needs for a token, in records."""

    @abstractmethod
    def input_gradients(
        self, layer: int, stream: Tensor, values: Sequence[Tensor], gradients: Sequence[Tensor]
    ) -> Float[Tensor, "tokens heads*3 d"]:
        """Return the gradient at the copy of the stream that each head's query, key and value read."""
