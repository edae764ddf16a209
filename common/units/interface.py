"""What a model reads and what it gives. Its config says so, and prompts are checked before its weights load."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .vision_families import VISION_FAMILIES

ENCODERS = ("bert", "roberta", "xlm-roberta", "distilbert", "vit")  # as a config's model_type names them
ENCODERS_IN_WORDS = "a BERT, RoBERTa, XLM-R, DistilBERT or ViT"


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
    if not is_of_an_encoder(config):
        return Interface(name, reads_images=config.get("model_type") in VISION_FAMILIES)
    kind, is_of_text = "".join(config.get("architectures") or ()), config["model_type"] != "vit"
    if kind.endswith(("ForSequenceClassification", "ForImageClassification")):
        names = {int(number): str(label) for number, label in (config.get("id2label") or {}).items()}
        count = len(names) or config.get("num_labels", 2)
        return Interface(name, is_of_text, not is_of_text, tuple(names.get(n, f"LABEL_{n}") for n in range(count)))
    return Interface(name, is_of_text, not is_of_text, fills_mask=kind.endswith(("ForMaskedLM", "ForPreTraining")))


def is_of_an_encoder(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") in ENCODERS and not config.get("is_decoder")
