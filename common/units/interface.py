"""What a model reads and what it gives. Its config says so, and prompts are checked before its weights load."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Interface:
    """The defaults are those of a decoder of text."""

    name: str = "The model"
    reads_text: bool = True
    reads_images: bool = False
    labels: tuple[str, ...] = ()  # of a classifier
    fills_mask: bool = False

    @property
    def is_encoder(self) -> bool:
        return self.fills_mask or bool(self.labels)


def interface_of(name: str, config: Mapping[str, Any]) -> Interface:
    """Read a Hugging Face config, whose `architectures` name the model's class."""
    return Interface(name, reads_images=bool(config.get("vision_config")))
