"""Chooses how a model's prompts are tokenized: with BOS or without, and in which chat template."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from ..errors import InputError
from ..prompts.chat import Chat
from ..prompts.encoding import Encoder
from ..prompts.named_options import named_options
from ..prompts.patches import PatchEncoder
from ..prompts.whole_texts import WholeTextEncoder
from ..prompts.with_images import ImageEncoder
from ..settings import Settings
from ..units.interface import Interface

if TYPE_CHECKING:
    from ..models.encoders.patches import PatchModel
    from ..models.model import Model


def require_no_opening(interface: Interface, bos: bool | None, chat: bool) -> None:
    if interface.is_encoder and (chat or bos is False):
        flags = "--chat" if chat else "--no-bos"
        raise InputError(f"{interface.name} is an encoder, whose special tokens are fixed. Leave {flags} out.")


def chat_of(model: "Model", settings: Settings) -> Chat | None:
    if not settings.chat:
        return None
    if not model.has_tokenizer:
        raise InputError("--chat needs a chat template, and the model has no tokenizer. Leave it out.")
    chat = Chat(model.tokenizer, settings.system, settings.prefill, named_options(settings.chat_option, "chat_option"))
    if not model.tower:
        return chat
    template = None if model.tokenizer.chat_template else model.processor.own.chat_template
    return replace(chat, has_parts=True, template=template)


def encoder_for(model: "Model", settings: Settings) -> Encoder:
    require_no_opening(model.interface, settings.bos, settings.chat)
    # An encoder's start token comes from its own tokenizer.
    bos, chat = False if model.interface.is_encoder else settings.bos, chat_of(model, settings)
    if chat:
        opening, token = chat.opening, model.tokenizer.bos_token
        has_own = bool(token) and (opening.startswith(token) or _processor_adds_bos(model))
        if bos not in (None, has_own):
            raise InputError("With --chat, the model's template decides on BOS. Leave --bos and --no-bos out.")
        bos = has_own
    if bos and not model.has_tokenizer:
        raise InputError("The model has no tokenizer, so its BOS is unknown. Put that id into the prompts yourself.")
    bos = model.has_tokenizer and model.prepends_bos if bos is None else bos
    if bos and (model.tokenizer.bos_token_id or 0) >= model.vocabulary:
        raise InputError(f"{model.name} has no BOS token, nor one to stand in for it. Use --no-bos.")
    kind: Callable[..., Encoder] = WholeTextEncoder if model.interface.is_encoder else Encoder
    options = named_options(settings.processor_option, "processor_option")
    if not model.interface.reads_text:
        kind = partial(PatchEncoder, layout=partial(cast("PatchModel", model).layout, options=options))
    elif model.tower and model.has_tokenizer:
        from ..models.vision.viewer import ProcessorViewer

        kind = partial(
            ImageEncoder, viewer=ProcessorViewer(model.processor, options, model.own.config, model.tokenizer)
        )
    return kind(
        model.tokenizer,
        bos=bos,
        vocabulary=model.vocabulary,
        outputs=model.n_outputs,
        context=model.context,
        chat=chat,
        reads_text=model.has_tokenizer,
        interface=model.interface,
    )


def _processor_adds_bos(model: "Model") -> bool:
    """LLaVA's template leaves BOS to the processor's tokenizer. Ours may be one that TransformerLens has changed."""
    if not (model.tower and model.tower.family.may_add_bos):
        return False
    return bool(model.processor.own.tokenizer("a")["input_ids"][0] == model.tokenizer.bos_token_id)


def model_caveats(model: "Model", encoder: Encoder) -> list[str]:
    stand_in = f"The tokenizer has no BOS token, so --bos uses {encoder.bos_token!r}."
    return [*model.caveats, *[stand_in] * (encoder.bos and not model.has_bos)]
