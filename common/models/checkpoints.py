"""Where a model's files are, and its weights exactly as they were saved: none made up, none left out in silence."""

import copy
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import find_adapter_config_file

from ..errors import InputError
from .compute.memory import require_room
from .compute.placement import HOST
from .hub import ADAPTER_CONFIG, base_of

_ADAPTER_WEIGHTS = "adapter_model.safetensors"
_TOKENIZER_FILES = ("tokenizer*", "vocab.*", "*.model", "*.tiktoken")
_KEYS_NAMED = 4


@dataclass(frozen=True)
class Checkpoint:
    """Where a model's weights, adapter and tokenizer are."""

    base: str  # a hub name or a folder
    revision: str | None
    adapter: Path | None = None
    tokenizer: Path | None = None  # if it is not the base's

    @property
    def has_tokenizer(self) -> bool:
        """A model on the hub is taken to have one."""
        return bool(self.tokenizer) or not Path(self.base).is_dir() or _has_tokenizer(Path(self.base))

    def read_tokenizer(self) -> Any:
        """Return None if it has none."""
        if not self.has_tokenizer:
            return None
        source, revision = (self.tokenizer, None) if self.tokenizer else (self.base, self.revision)
        return AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)


@contextmanager
def located(name: str, revision: str | None) -> Iterator[Checkpoint]:
    if Path(name).is_dir() and revision:
        raise InputError("a folder has no revisions. Leave out --revision, or name the hub's model.")
    if not find_adapter_config_file(name, revision=revision):
        yield Checkpoint(_whole(name), revision)
        return
    patterns = ["*.json", "*.safetensors", "*.txt", *_TOKENIZER_FILES]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, revision=revision, allow_patterns=patterns))
    if not (folder / _ADAPTER_WEIGHTS).is_file():
        raise InputError(f"it has no {_ADAPTER_WEIGHTS}, and pickles are not read. Use save_pretrained.")
    if base := base_of(folder):
        if find_adapter_config_file(base[0], revision=base[1]):
            raise InputError(f"its base model {base[0]} has an adapter too. Merge that one first.")
        tokenizer = folder if _has_tokenizer(folder) else None
        yield Checkpoint(_whole(base[0]), base[1], folder, tokenizer)
        return
    # Transformers would attach the adapter unmerged, and then not report what the base weights lack.
    with tempfile.TemporaryDirectory() as view:
        for file in folder.iterdir():
            if file.name not in (ADAPTER_CONFIG, _ADAPTER_WEIGHTS):
                Path(view, file.name).symlink_to(file.resolve())
        yield Checkpoint(_whole(view), None, folder)


def complete(
    auto_class: Any,
    checkpoint: Checkpoint,
    dtype: torch.dtype | str,
    device: torch.device | None = HOST,
    spare: Collection[str] = (),
    **options: Any,
) -> tuple[Any, list[str]]:
    """The model with its adapter merged, and what a result must say about its weights.

    The weights go straight to the device. If that is None, they are spread over all GPUs. Weights whose names hold
    one of `spare` may go unused without a word.
    """
    source = {"revision": checkpoint.revision, "trust_remote_code": False}
    config = options.pop("config", None) or AutoConfig.from_pretrained(checkpoint.base, **source)
    if not stays_quantized(quantization := getattr(config, "quantization_config", None)):
        if quantization:
            quantization["dequantize"] = True
        require_room(_n_weights(auto_class, config), getattr(torch, dtype) if isinstance(dtype, str) else dtype, device)
    options |= source | {"dtype": dtype, "device_map": device or "balanced", "output_loading_info": True}
    if dtype in (torch.float64, "float64"):  # the fused product of a mixture of experts has no such form
        options["experts_implementation"] = "eager"
    model, report = auto_class.from_pretrained(checkpoint.base, config=config, **options)
    require_in_memory(model)
    missing = report["missing_keys"]
    unused = [key for key in report["unexpected_keys"] if not any(part in key for part in spare)]
    if missing or any("lora_" in key or _is_of_a_layer(key, model) for key in unused):
        raise InputError(_mismatch("its weights do not fit its config", missing, unused))
    caveats = [f"The checkpoint holds weights that the model does not use: {_some(unused)}."] if unused else []
    return _merged(model, checkpoint.adapter) if checkpoint.adapter else model, caveats


def stays_quantized(quantization: Mapping[str, Any] | None) -> bool:
    """Transformers dequantizes FP8 only where no GPU can multiply it. We always do, since hooks need the weights."""
    return bool(quantization and quantization.get("quant_method") != "fp8")


def require_in_memory(model: Any) -> None:
    if any(parameter.is_meta for parameter in model.parameters()):
        raise InputError(
            "some of the model's weights did not fit and are offloaded, so they cannot be read. Load it in bfloat16, "
            "on more GPUs or on the CPU."
        )


def _n_weights(auto_class: Any, config: Any) -> int:
    with torch.device("meta"):
        build = getattr(auto_class, "from_config", None) or auto_class._from_config
        return sum(parameter.numel() for parameter in build(copy.deepcopy(config)).parameters())


def _is_of_a_layer(key: str, model: Any) -> bool:
    """Without such a weight, bias or scale, another model would run than was saved. An old mask is none of them."""
    config, prefix = model.config.get_text_config(), f"{model.base_model_prefix}."
    if not (found := re.fullmatch(r"(.+?)\.(\d+)\.(?:.+\.)?(weight\w*|scale\w*|bias)", key.removeprefix(prefix))):
        return False
    modules = {name.removeprefix(prefix): module for name, module in model.named_modules()}
    if found[3] == "bias":
        return hasattr(modules.get(key.removeprefix(prefix).removesuffix(".bias")), "weight")
    # Layers that draft further tokens are saved after the others, and only serve to generate faster.
    drafts = getattr(config, "num_nextn_predict_layers", 0) and int(found[2]) >= config.num_hidden_layers
    return found[1] in modules and not drafts


def _whole(name: str) -> str:
    folder = Path(name)
    if folder.is_dir() and not any(folder.glob("*.safetensors")):
        raise InputError("it has no .safetensors file, and pickles are not read. Use save_pretrained.")
    return name


def _has_tokenizer(folder: Path) -> bool:
    return any(file for pattern in _TOKENIZER_FILES for file in folder.glob(pattern))


@torch.no_grad()
def _merged(model: Any, folder: Path) -> Any:
    import peft

    config = peft.PeftConfig.from_pretrained(str(folder))
    if config.peft_type != "LORA":
        raise InputError(
            f"its adapter is of the kind {config.peft_type.value}, and only LoRA is merged. Merge it first."
        )
    adapted = peft.PeftModel(model, config).eval()
    report = peft.set_peft_model_state_dict(adapted, load_file(folder / _ADAPTER_WEIGHTS))
    missing = [key for key in report.missing_keys if "lora_" in key]
    if missing or report.unexpected_keys:
        raise InputError(_mismatch("its adapter does not fit the base model", missing, report.unexpected_keys))
    tokens = torch.arange(1, 5, device=model.device)[None]
    before = adapted(tokens).logits.cpu().double()
    merged = adapted.merge_and_unload()
    if (merged(tokens).logits.cpu() - before).norm() > max(1e-3, 8 * torch.finfo(model.dtype).eps) * before.norm():
        raise InputError("merging its adapter changes its output, as with tied embeddings. Untie and merge it first.")
    return merged


def _mismatch(fault: str, missing: Collection[str], unused: Collection[str]) -> str:
    parts: Mapping[str, Collection[str]] = {"Missing": missing, "Not used": unused}
    remedy = "Save the whole model with save_pretrained."
    if any("_orig_mod." in key for key in unused):
        remedy = "It was saved while compiled: save its _orig_mod instead."
    elif any("lora_" in key for key in unused):
        remedy = "Save the adapter with save_pretrained on the PEFT model, or call merge_and_unload first."
    return f"{fault}. " + "".join(f"{label}: {_some(keys)}. " for label, keys in parts.items() if keys) + remedy


def _some(keys: Collection[str]) -> str:
    more = len(keys) - _KEYS_NAMED
    return ", ".join(sorted(keys)[:_KEYS_NAMED]) + (f" and {more} more" if more > 0 else "")
