"""Where each family of encoders keeps its modules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Head = tuple[Callable[[Tensor], Tensor], nn.Linear]  # what is done to a token's last stream, and the map to logits


class EncoderFamily(NamedTuple):
    """Paths within the base model for `layers`, and within a layer for the others."""

    layers: str
    attention: str  # the module in which the softmax runs
    qkv: tuple[str, str, str]
    out: str
    up: str
    down: str
    classifier: Callable[[Any], Head]
    filler: Callable[[Any], Head] | None = None  # the head of a masked language model
    norms_before: tuple[str, str] | None = None  # attention and the MLP. Otherwise a norm follows each sum
    counts_from_padding: bool = False  # whether its positions begin after the padding token's id


_BERT = EncoderFamily(
    "encoder.layer",
    "attention.self",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    "intermediate.dense",
    "output.dense",
    lambda own: (lambda stream: own.bert.pooler.dense(stream).tanh(), own.classifier),
    lambda own: (own.cls.predictions.transform, own.cls.predictions.decoder),
)
_ROBERTA = _BERT._replace(
    classifier=lambda own: (lambda stream: own.classifier.dense(stream).tanh(), own.classifier.out_proj),
    filler=lambda own: (nn.Sequential(own.lm_head.dense, nn.GELU(), own.lm_head.layer_norm), own.lm_head.decoder),
    counts_from_padding=True,
)
FAMILIES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": EncoderFamily(
        "transformer.layer",
        "attention",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        "attention.out_lin",
        "ffn.lin1",
        "ffn.lin2",
        lambda own: (lambda stream: torch.relu(own.pre_classifier(stream)), own.classifier),
        lambda own: (nn.Sequential(own.vocab_transform, own.activation, own.vocab_layer_norm), own.vocab_projector),
    ),
    "vit": EncoderFamily(
        "layers",
        "attention",
        ("attention.q_proj", "attention.k_proj", "attention.v_proj"),
        "attention.o_proj",
        "mlp.fc1",
        "mlp.fc2",
        lambda own: (own.vit.layernorm, own.classifier),
        norms_before=("layernorm_before", "layernorm_after"),
    ),
}
