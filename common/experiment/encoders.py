"""Chooses how a model's prompts are tokenized: with BOS or without, and in which chat template."""

from typing import TYPE_CHECKING

from ..errors import InputError
from ..prompts.chat import Chat
from ..prompts.encoding import Encoder
from ..prompts.named_options import named_options
from ..prompts.whole_texts import WholeTextEncoder
from ..settings import Settings
from ..units.interface import Interface

if TYPE_CHECKING:
    from ..models.model import Model


def require_no_opening(interface: Interface, bos: bool | None, chat: bool) -> None:
    if interface.is_encoder and (chat or bos is not None):
        flags = "--chat" if chat else "--bos and --no-bos"
        raise InputError(f"{interface.name} is an encoder, whose special tokens are fixed. Leave {flags} out.")


def chat_of(model: "Model", settings: Settings) -> Chat | None:
    if not settings.chat:
        return None
    if not model.has_tokenizer:
        raise InputError("--chat needs a chat template, and the model has no tokenizer. Leave it out.")
    return Chat(model.tokenizer, settings.system, settings.prefill, named_options(settings.chat_option, "chat_option"))


def encoder_for(model: "Model", bos: bool | None, chat: Chat | None = None) -> Encoder:
    require_no_opening(model.interface, bos, chat is not None)
    if chat:
        opening, token = chat.opening, model.tokenizer.bos_token
        has_own = bool(token) and opening.startswith(token)
        if bos not in (None, has_own):
            raise InputError("With --chat, the model's template decides on BOS. Leave --bos and --no-bos out.")
        bos = has_own
    if bos and not model.has_tokenizer:
        raise InputError("The model has no tokenizer, so its BOS is unknown. Put that id into the prompts yourself.")
    bos = model.has_tokenizer and model.prepends_bos if bos is None else bos
    if bos and (model.tokenizer.bos_token_id or 0) >= model.vocabulary:
        raise InputError(f"{model.name} has no BOS token, nor one to stand in for it. Use --no-bos.")
    kind = WholeTextEncoder if model.interface.is_encoder else Encoder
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


def model_caveats(model: "Model", encoder: Encoder) -> list[str]:
    stand_in = f"The tokenizer has no BOS token, so --bos uses {encoder.bos_token!r}."
    return [*model.caveats, *[stand_in] * (encoder.bos and not model.has_bos)]
