"""What a model reads and what it gives. Its config says so, and prompts are checked before its weights load."""

from dataclasses import dataclass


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
