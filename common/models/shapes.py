"""The sizes that two models must share for a unit's name to mean the same place in both."""

from typing import TYPE_CHECKING, NamedTuple

from ..units.components import Computes
from .hub import official_name

if TYPE_CHECKING:
    from .model import Model


class Shape(NamedTuple):
    """A model's depth, its attention heads in a layer, and the width of its stream."""

    layers: int
    heads: int
    width: int
    other_mixers: tuple[int, ...] = ()  # the layers that have one, if the model has been loaded

    def __str__(self) -> str:
        others = f", with other mixers in layers {' '.join(map(str, self.other_mixers))}" if self.other_mixers else ""
        return f"{self.layers} layers of {self.heads} heads and a width of {self.width}{others}"


def shape_of(model: "Model") -> Shape:
    components = model.graph.components
    heads = next((one.n_units for one in components if one.computes is Computes.ATTENTION), 0)
    others = tuple(one.layer for one in components if one.computes is Computes.RECURRENCE)
    return Shape(model.graph.n_layers, heads, model.width, others)


def shape_on_disk(name: str) -> Shape | None:
    """Read the shape of a folder or a downloaded model. The name may come from anyone's file, so nothing is fetched."""
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(official_name(name), local_files_only=True, trust_remote_code=False)
        text = config.get_text_config()
        return Shape(text.num_hidden_layers, text.num_attention_heads, text.hidden_size)
    except (OSError, ValueError, AttributeError):
        return None
