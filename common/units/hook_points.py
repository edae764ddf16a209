"""Names for the vectors that a model computes, at which a run can be read or changed."""

from enum import IntEnum
from typing import NamedTuple

EVERY = -2  # in place of a unit's number, this selects the whole of a vector


class Signal(IntEnum):
    """The vectors of a layer, in the order in which it computes them."""

    STREAM = 0  # the residual stream as the layer finds it. The one after the last layer has the next number
    HEAD_INPUTS = 1  # a copy of the stream for each head's query, key and value
    QUERIES = 2
    KEYS = 3
    VALUES = 4
    ROTATED_KEYS = 5  # as attention reads them, after any norm and rotary embedding
    SCORES = 6  # each head's, from a token to every position of its row, before the softmax
    PATTERN = 7  # the same after the softmax. It is only ever read
    HEADS = 8  # each head's output, before the output matrix. Where a layer's heads differ in width, zeros fill it up
    ATTENTION = 9  # the output of attention, or of the mixer that the layer has in its place
    ATTENTION_ADDED = 10  # the same, unless a norm or a scale follows the module
    MIDSTREAM = 11
    MLP_STREAM = 12  # the copy of the stream that the MLP alone reads
    NORMALIZED = 13  # the MLP's input before its norm's gain and bias
    MLP_INPUT = 14
    NEURONS = 15
    MLP = 16
    MLP_ADDED = 17

    def at(self, layer: int) -> "HookPoint":
        return HookPoint(layer, self)


KEYS_AND_VALUES = Signal.ROTATED_KEYS, Signal.VALUES  # what later tokens read of a token


class HookPoint(NamedTuple):
    """One vector of one layer. Hook points sort in the order in which the model computes them."""

    layer: int
    signal: Signal

    @property
    def is_node_output(self) -> bool:
        """Whether it is the embedding, or what a layer's heads or its MLP write."""
        return self.signal in (Signal.HEADS, Signal.MLP_ADDED) or self == (0, Signal.STREAM)


def outputs_and_streams(n_layers: int) -> list[HookPoint]:
    """List the hook points that every record holds."""
    signals = Signal.STREAM, Signal.HEADS, Signal.MLP_ADDED
    return [*(signal.at(layer) for layer in range(n_layers) for signal in signals), Signal.STREAM.at(n_layers)]
