"""Loads an encoder with its trained head, or says why it has none that can be scored."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from transformers import (
    AutoModelForImageClassification,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
)

from ...errors import InputError
from ...units.interface import Interface, is_of_an_encoder
from ..borrowed import Borrowed
from ..checkpoints import Checkpoint, complete, stays_quantized
from ..skeletons import skeleton
from .model import EncoderModel
from .patches import PatchModel

# What pretraining leaves in a checkpoint, and neither a classifier nor a masked language model would read.
_OF_PRETRAINING = ("pooler.", "seq_relationship.")


def require_scorable(interface: Interface, config: Mapping[str, Any]) -> None:
    """Refuse an encoder whose outputs are not one choice among labels or tokens."""
    if config.get("is_encoder_decoder"):
        raise InputError(
            "it is an encoder-decoder, whose two halves are not one stream. Choose a decoder or an encoder."
        )
    if not is_of_an_encoder(config):
        return
    if not interface.is_encoder:
        raise InputError(
            f"it is a {', '.join(config.get('architectures') or ['bare encoder'])}, which has no trained head that "
            "classifies a whole input or fills a mask. Choose a checkpoint that has one."
        )
    if interface.labels and config.get("problem_type") in ("regression", "multi_label_classification"):
        raise InputError(
            f"it was trained for {config['problem_type']}, and scores compare labels that exclude each other."
        )
    if stays_quantized(config.get("quantization_config")):
        raise InputError("it is a quantized encoder, whose heads cannot be read. Choose the unquantized checkpoint.")


def loaded_encoder(
    interface: Interface, checkpoint: Checkpoint, revision: str | None, dtype: torch.dtype, device: torch.device | None
) -> EncoderModel:
    auto_class: Any = AutoModelForMaskedLM if interface.fills_mask else AutoModelForSequenceClassification
    auto_class = auto_class if interface.reads_text else AutoModelForImageClassification
    own, caveats = complete(auto_class, checkpoint, dtype, device, spare=_OF_PRETRAINING, attn_implementation="eager")
    tokenizer = checkpoint.read_tokenizer() if interface.reads_text else None
    return _kind_of(interface)(own.eval().requires_grad_(False), tokenizer, interface.name, revision, caveats)


def borrowed_encoder(interface: Interface, model: Any, tokenizer: Any, borrowed: Borrowed) -> EncoderModel:
    own = skeleton(model).eval()
    own.set_attn_implementation("eager")
    tokenizer = copy.deepcopy(tokenizer) if interface.reads_text else None
    return _kind_of(interface)(own, tokenizer, interface.name, borrowed=borrowed)


def _kind_of(interface: Interface) -> type[EncoderModel]:
    return EncoderModel if interface.reads_text else PatchModel
