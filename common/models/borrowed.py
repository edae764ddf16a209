"""A model that belongs to the user, who may train or edit it between our uses of it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..errors import InputError
from .compute.modes import usual_modes
from .user_hooks import hooks_on, hooks_on_all_modules

_TRIAL_TOKENS = 6


class Borrowed:
    """Puts the model into evaluation mode without gradients while we use it, and notices if it changes."""

    def __init__(self, theirs: Any, *wrappers: nn.Module) -> None:
        self._models, self._theirs, self._is_in_use = (theirs, *wrappers), theirs, False
        self._checksums, self._hooks, self._forwards = self._sums(), self._hooks_now(), self._forwards_now()
        self.has_hooks = any(self._hooks)
        self._logits = self._logits_now() if self.has_hooks else None
        if len({parameter.dtype for parameter in theirs.parameters()}) > 1:
            self._require_no_autocast()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with ExitStack() as undo:
            if not self._is_in_use:
                self._is_in_use = True
                undo.callback(setattr, self, "_is_in_use", False)
                undo.enter_context(torch.compiler.set_stance("force_eager"))  # compiled code would miss our hooks
                for module in self._modules:
                    _prepare(module, undo)
            yield

    def require_unchanged(self) -> None:
        if self._is_in_use:
            return
        if self._sums() != self._checksums:
            changed = "weights"
        elif self._hooks_differ():
            changed = "hooks"
        else:
            return
        raise InputError(
            f"The model's {changed} have changed since this experiment recorded its runs. Set up a new experiment."
        )

    def _require_no_autocast(self) -> None:
        try:
            self._logits_now()
        except RuntimeError as error:
            raise InputError(
                f"The model's weights have several dtypes, and it does not run without autocast ({error}). "
                "Cast it to one, as with model.float()."
            ) from error

    def _hooks_differ(self) -> bool:
        """The same hook may do something else than before, as when the strength of its steering has been set anew."""
        if (self._hooks_now(), self._forwards_now()) != (self._hooks, self._forwards):
            return True
        return self._logits is not None and not self._logits.allclose(self._logits_now(), atol=1e-5, equal_nan=True)

    @property
    def _modules(self) -> list[nn.Module]:
        return [module for model in self._models for module in model.modules()]

    def _hooks_now(self) -> list[list[Any]]:
        return [hooks_on_all_modules(), *map(hooks_on, self._modules)]

    def _forwards_now(self) -> list[Any]:
        """Some libraries hook a module by giving it another `forward`, or by putting another module in its place."""
        return [module.forward for module in self._modules]

    @torch.no_grad()
    def _logits_now(self) -> Tensor:
        theirs = self._theirs
        if getattr(theirs, "main_input_name", None) == "pixel_values":
            return self._logits_of_an_image()
        if is_hugging_face := isinstance(theirs, PreTrainedModel):
            config = theirs.config.get_text_config()
            limits = config.vocab_size, getattr(config, "max_position_embeddings", _TRIAL_TOKENS)
        else:
            bridge: Any = self._models[-1]
            limits = bridge.cfg.d_vocab, bridge.cfg.n_ctx
        with usual_modes(), self.in_use():
            tokens = torch.arange(min(_TRIAL_TOKENS, *limits), device=next(theirs.parameters()).device)
            output = theirs(tokens[None], use_cache=False)
        logits: Tensor = output.logits if is_hugging_face else output
        return logits

    def _logits_of_an_image(self) -> Tensor:
        patches = self._theirs.get_input_embeddings()
        pixels = torch.ones(1, patches.num_channels, *patches.image_size, device=self._theirs.device)
        with usual_modes(), self.in_use():
            logits: Tensor = self._theirs(pixels).logits
        return logits

    @torch.no_grad()
    def _sums(self) -> list[tuple[object, ...]]:
        # torch counts edits in place, but not those through `.data` or in inference mode. As text, a NaN equals itself.
        with usual_modes():
            return [
                (p.data_ptr(), None if p.is_inference() else p._version, repr(float(p.sum())))
                for p in self._theirs.parameters()
            ]


def _prepare(module: nn.Module, undo: ExitStack) -> None:
    if module.training:
        module.training = False
        undo.callback(setattr, module, "training", True)
    tables: tuple[dict[str, Any], ...] = module._parameters, module._buffers
    for table in tables:
        for name, tensor in table.items():
            if tensor is not None and tensor.is_inference():
                table[name] = _ordinary(tensor)
                undo.callback(table.__setitem__, name, tensor)
            elif isinstance(tensor, nn.Parameter) and tensor.requires_grad:
                tensor.requires_grad_(False)
                undo.callback(tensor.requires_grad_, True)


def _ordinary(tensor: Tensor) -> Tensor:
    """Autograd refuses a tensor that was made in inference mode, but takes another on the same memory."""
    alias = tensor.new_empty(0).set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    return nn.Parameter(alias, requires_grad=False) if isinstance(tensor, nn.Parameter) else alias
