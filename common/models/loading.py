"""Loads a model quietly, with one clear message for each way it can fail."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from unittest.mock import patch

import torch
import transformers
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

from ..errors import InputError, ModelNotLoaded
from ..units.interface import ENCODERS_IN_WORDS, Interface, interface_of
from ..units.vision_families import AS_EMBEDDINGS
from .blocks import FAMILIES, family_name
from .borrowed import Borrowed
from .checkpoints import Checkpoint, complete, located, require_in_memory, stays_quantized
from .compute.modes import usual_modes
from .encoders.loading import borrowed_encoder, loaded_encoder, require_scorable
from .family_model import FamilyModel
from .hub import commit_of, hub_fault, is_hub_down, official_name
from .model import Model, config_of
from .quiet import quiet
from .skeletons import skeleton, uncompiled

T = TypeVar("T")

_DECODERS = ("ForCausalLM", "LMHeadModel", "Gemma3ForConditionalGeneration")

_MOST_COPIED = 3 * 10**9  # parameters

Check = Callable[[Interface], None]


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device("cuda" if name == "spread" else name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {name}: torch finds {torch.cuda.device_count()} CUDA devices. Use --device cpu.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps: MPS is not available here. Use --device cpu.")
    return device


@usual_modes()
def load_model(
    name: str, *, revision: str | None = None, dtype: str = "float32", device: str = "auto", check: Check | None = None
) -> Model:
    """`check` is told what the model reads and gives before its weights are loaded, and may refuse it."""
    if (place := choose_device(device)).type == "mps" and dtype == "float64":
        raise InputError("--device mps has no float64. Use --dtype float32, or --device cpu.")
    load = partial(_loaded, name, revision, getattr(torch, dtype), None if device == "spread" else place, check)
    return _local_first(official_name(name), revision, load)


def _local_first(name: str, revision: str | None, load: Callable[[], T]) -> T:
    if (revision and commit_of(name, revision) == revision) or is_hub_down(name, revision):
        # The libraries would ask again and again for each file that a model may have. A whole local copy needs none.
        with suppress(InputError, OSError), patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
            return load()
    return load()


def _loaded(
    name: str, revision: str | None, dtype: torch.dtype, device: torch.device | None, check: Check | None
) -> Model:
    official = official_name(name)
    with quiet(), ExitStack() as files:
        with loading_errors(name, revision):
            checkpoint = files.enter_context(located(official, revision))
            config, _ = PreTrainedConfig.get_config_dict(checkpoint.base, revision=checkpoint.revision)
            require_scorable(interface := interface_of(name, config), config)
        if check and config:
            check(interface)
        with loading_errors(name, revision):
            is_known = _is_known(config) and not stays_quantized(config.get("quantization_config"))
            if interface.is_encoder:
                model: Model = loaded_encoder(interface, checkpoint, commit_of(official, revision), dtype, device)
            elif is_known:
                own, tokenizer, caveats = _of_known_family(checkpoint, config["model_type"], dtype, device)
            else:
                from .bridges import booted

                bridge, own, caveats = booted(checkpoint, dtype, device)
        if is_known:
            model = FamilyModel(own, tokenizer, name, commit_of(official, revision), caveats)
        elif not interface.is_encoder:
            from .bridges import model_of

            model = model_of(bridge, name, revision=commit_of(official, revision), unwrapped=own, caveats=caveats)
    model.processor.load = partial(_processor_of, checkpoint, None if checkpoint.adapter else model.revision)
    return model


def _processor_of(checkpoint: Checkpoint, commit: str | None) -> Any:
    """It is loaded later than the weights, so it is taken from their commit."""
    source, revision = checkpoint.base, commit or checkpoint.revision
    if checkpoint.adapter and any(checkpoint.adapter.glob("*processor_config.json")):
        source, revision = str(checkpoint.adapter), None
    load = partial(transformers.AutoProcessor.from_pretrained, source, revision=revision, trust_remote_code=False)
    return _local_first(source, revision, load)


@usual_modes()
def borrow(model: Any, tokenizer: Any = None) -> Model:
    """A user's loaded model, which is left as it is between our uses of it. The tokenizer may be a processor."""
    if not (hasattr(tokenizer, "image_processor") or hasattr(tokenizer, "preprocess")):
        return _borrowed(model, tokenizer)
    words = getattr(tokenizer, "tokenizer", None) if isinstance(uncompiled(model), PreTrainedModel) else None
    borrowed, processor = _borrowed(model, words), copy.deepcopy(tokenizer)
    borrowed.processor.load = lambda: processor
    return borrowed


def _borrowed(model: Any, tokenizer: Any) -> Model:
    model = uncompiled(model)
    if isinstance(model, torch.nn.Module) and any("lora_" in name for name, _ in model.named_parameters()):
        raise InputError("The model has an unmerged adapter. Call merge_and_unload(), or give the adapter's folder.")
    if isinstance(model, torch.nn.Module):
        require_in_memory(model)
    with quiet():
        if not isinstance(model, PreTrainedModel):
            return _borrowed_bridge(model, tokenizer)
        name = model.name_or_path or type(model).__name__
        config = config_of(model)
        try:
            require_scorable(interface := interface_of(name, config), config)
        except InputError as error:
            raise InputError(f"Cannot test {name}: {error}") from None
        with (borrowed := Borrowed(model)).in_use():
            if interface.is_encoder:
                return borrowed_encoder(interface, model, tokenizer, borrowed)
            if _is_known(config) and not config.get("quantization_config"):
                own = skeleton(model).eval()
                own.set_attn_implementation("eager")
                return FamilyModel(own, _with_bos(copy.deepcopy(tokenizer)), name, borrowed=borrowed)
            from .bridges import hooked_copy

            return hooked_copy(model, tokenizer, name, borrowed)


def untrained(model: Model, seed: int) -> Model | None:
    """Return the same architecture as it is initialised, unless it is too large to hold twice or has no config."""
    own = model.own
    if (
        not isinstance(own, PreTrainedModel)
        or own.num_parameters() > _MOST_COPIED
        or hasattr(own.config, "quantization_config")
    ):
        return None
    with quiet(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        fresh = type(own)(copy.deepcopy(own.config))
    other = borrow(fresh.to(model.device, model.dtype).eval(), model.tokenizer if model.has_tokenizer else None)
    other.processor.follow(model.processor)
    return other


def _borrowed_bridge(model: Any, tokenizer: Any) -> Model:
    from .bridges import is_bridge, model_of

    if not is_bridge(model):
        raise InputError("Give a model's name, a TransformerBridge, or a Hugging Face model together with tokenizer=.")
    if model.tokenizer is None and tokenizer is not None:
        raise InputError("A TransformerBridge brings its own tokenizer. Set its `tokenizer` attribute instead.")
    return model_of(model, str(model.cfg.model_name), borrowed=Borrowed(model.original_model, model))


def _is_known(config: Mapping[str, Any]) -> bool:
    is_decoder = all(name.endswith(_DECODERS) for name in config.get("architectures") or ())
    return family_name(config) in FAMILIES and (is_decoder or config.get("model_type") in AS_EMBEDDINGS)


def _of_known_family(
    checkpoint: Checkpoint, kind: str, dtype: torch.dtype, device: torch.device | None
) -> tuple[Any, Any, list[str]]:
    auto_class = transformers.AutoModelForImageTextToText if kind in AS_EMBEDDINGS else AutoModelForCausalLM
    # Only eager attention shows its patterns, and caps its logits as Gemma-2 was trained to.
    own, caveats = complete(auto_class, checkpoint, dtype, device, attn_implementation="eager")
    return own.eval().requires_grad_(False), _with_bos(checkpoint.read_tokenizer()), caveats


def _with_bos(tokenizer: Any) -> Any:
    """As in TransformerLens, the end-of-text token stands in for one that is lacking."""
    if tokenizer is not None and tokenizer.bos_token is None:
        tokenizer.eos_token = tokenizer.eos_token or "<|endoftext|>"
        tokenizer.add_special_tokens({"bos_token": tokenizer.eos_token})
    return tokenizer


@contextmanager
def loading_errors(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ModelNotLoaded(f"Cannot load --model {name}: {error}") from error
    except Exception as error:
        raise ModelNotLoaded(f"Cannot load --model {name}: {_explain(error, revision)}") from error


def _explain(error: BaseException, revision: str | None) -> str:
    if fault := hub_fault(error, revision):
        return fault
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return "it does not fit into the free memory. Try --dtype bfloat16, --device spread or --device cpu."
    if "trust_remote_code" in str(error):
        return "it needs code from its repository, which circuit-assay never runs. Choose another model."
    first_line = str(error).strip().partition("\n")[0][:300].rstrip(".")
    return f"{first_line}. Name a decoder or {ENCODERS_IN_WORDS} on the hub, or a folder written by save_pretrained."
