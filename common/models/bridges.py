"""Models as TransformerLens wraps them. Importing it takes seconds, so only what needs its hooks imports this."""

import copy
from typing import Any
from unittest.mock import patch

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.sources.tl_legacy import TL_LEGACY_MODEL_NAMES
from transformer_lens.model_bridge.sources.transformers import (
    determine_architecture_from_hf_config,
    get_hf_model_class_for_architecture,
)
from transformers import AutoTokenizer, PreTrainedModel

from .borrowed import Borrowed
from .checkpoints import Checkpoint, complete
from .compute.products import may_pack, multiply_our_way
from .hooked_model import HookedModel
from .native_model import NativeModel
from .quiet import quiet
from .skeletons import skeleton
from .stand_in import numbering_tokenizer
from .user_hooks import passed_by, require_idle

# Mamba-2 pads every prompt to a whole chunk, which changes no result and at the usual 256 tokens takes gigabytes.
_SCAN_CHUNK = 32
# TransformerLens has no adapter for the first, whose modules are those of the second.
_WRAPPED_AS = {"SmolVLMForConditionalGeneration": "Idefics3ForConditionalGeneration"}
_PROCESSOR_LOADER = "transformer_lens.model_bridge.sources.transformers.source.load_modality_processor"
_LIBRARY_CHECK = "transformer_lens.model_bridge.architecture_adapter.ArchitectureAdapter._check_required_libraries"


def booted(checkpoint: Checkpoint, dtype: torch.dtype, device: torch.device | None) -> tuple[Any, Any, list[str]]:
    """The bridge, the model before it was wrapped, and what a result must say about its weights."""
    loader = _Loader(checkpoint, dtype, device)
    placement = {"device": device} if device else {"device_map": "balanced"}
    # TransformerLens reads its own old format in another way, and then takes no class.
    options: dict[str, Any] = {} if checkpoint.base in TL_LEGACY_MODEL_NAMES else {"model_class": loader}
    if checkpoint.tokenizer:
        options["tokenizer"] = AutoTokenizer.from_pretrained(checkpoint.tokenizer, trust_remote_code=False)
    boot = _boot if checkpoint.has_tokenizer else _boot_without_tokenizer
    bridge = boot(checkpoint.base, dtype=dtype, revision=checkpoint.revision, **placement, **options)
    return _frozen(bridge), loader.own, loader.caveats


def hooked_copy(model: Any, tokenizer: Any, name: str, borrowed: Borrowed | None = None) -> HookedModel:
    """On the same weights, which must take no gradient now."""
    wrapped = skeleton(model).eval()
    wrapped.config.architectures = [_WRAPPED_AS.get(type(model).__name__, type(model).__name__)]
    unwrapped = skeleton(model).eval()
    with quiet(), passed_by(wrapped) as not_run:
        if tokenizer is None:
            bridge = _boot_without_tokenizer(name, hf_model=wrapped)
        else:
            bridge = _boot(name, hf_model=wrapped, tokenizer=_nameless(tokenizer))
        hooked = HookedModel(_frozen(bridge).eval(), name, unwrapped=unwrapped, borrowed=borrowed)
    require_idle(unwrapped, not_run, hooked.trial_tokens)
    return hooked


def model_of(bridge: Any, name: str, **details: Any) -> HookedModel:
    """Wrap a bridge, whether or not a Hugging Face model is behind it. The details are HookedModel's keywords."""
    kind = HookedModel if isinstance(bridge.original_model, PreTrainedModel) else NativeModel
    return kind(bridge, name, **details)


def is_bridge(model: Any) -> bool:
    return isinstance(model, TransformerBridge)


def _boot(name: str, **options: Any) -> Any:
    """We load any processor ourselves. TransformerLens would ask for torchvision, or even install it.

    It also draws random weights for modules that it then fills, which must not move the user's generator.
    """
    with patch(_PROCESSOR_LOADER), patch(_LIBRARY_CHECK), torch.random.fork_rng(devices=[]):
        bridge = TransformerBridge.boot_transformers(name, **options)
    for parent in list(bridge.original_model.modules()):
        for child, module in list(parent.named_children()):
            # Where the config of a Granite hybrid names no kind of positions, it wraps a rotary embedding that is None.
            if child == "rotary_emb" and getattr(module, "original_component", module) is None:
                parent._modules[child] = None
                for attention in (block.attn for block in bridge.blocks if "attn" in block._modules):
                    attention.rope_optional = True
        if isinstance(vars(parent).get("chunk_size"), int):
            parent.chunk_size = min(parent.chunk_size, _SCAN_CHUNK)
    return bridge


def _boot_without_tokenizer(name: str, **options: Any) -> Any:
    """TransformerLens would look for one under the model's name, unless it is given one."""
    bridge = _boot(name, tokenizer=numbering_tokenizer(1), **options)
    bridge.tokenizer = None
    return bridge


def _nameless(tokenizer: Any) -> Any:
    """With a name, TransformerLens would load the tokenizer again and lose what was changed in memory."""
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.init_kwargs |= {"name_or_path": "", "bos_token": tokenizer.bos_token}
    tokenizer.name_or_path = ""
    return tokenizer


def _frozen(bridge: Any) -> Any:
    bridge.original_model.requires_grad_(False)
    bridge.requires_grad_(False)
    if hasattr(bridge, "blocks"):
        multiply_our_way(bridge.blocks, may_pack(bridge.blocks))
    return bridge


class _Loader:
    """Stands in for the model's class, so that the weights are checked before TransformerLens gets them."""

    def __init__(self, checkpoint: Checkpoint, dtype: torch.dtype, device: torch.device | None) -> None:
        self._checkpoint, self._dtype, self._device, self.caveats = checkpoint, dtype, device, list[str]()
        self.own: Any = None

    def from_pretrained(self, name: str, torch_dtype: object = None, **options: Any) -> Any:
        auto_class = get_hf_model_class_for_architecture(determine_architecture_from_hf_config(options["config"]))
        model, self.caveats = complete(auto_class, self._checkpoint, self._dtype, self._device, **options)
        self.own = skeleton(model)
        return model
