"""Any decoder that TransformerLens can wrap, and what a trial run through its hooks shows about its wiring."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, NotApplicable
from ..units.graph import Graph
from ..units.hook_points import HookPoint, Signal, outputs_and_streams
from .borrowed import Borrowed
from .compute.attention import unrounded_attention
from .compute.unembedding import Unembedding
from .hooked import Hook, HookedPass, attention_patterns, bridge_logits, first_stream, keeping
from .model import Model, on_own_device

_MIXER = (
    "Each layer has a recurrent mixer beside its heads. It is no unit of any circuit and is never patched, so it can "
    "carry the task past every head."
)


class _Trial:
    """A run that keeps the streams, the nodes' outputs and what the MLPs read, in a list for each signal."""

    def __init__(self, bridge: Any, tokens: Tensor, edits: Sequence[Hook] = ()) -> None:
        n_layers, kept = len(bridge.blocks), dict[HookPoint, Tensor]()
        points = [*outputs_and_streams(n_layers), *map(Signal.MLP_STREAM.at, range(n_layers))]
        run = HookedPass(bridge, tokens, [*keeping(points, kept), *edits])
        self.logits, self.attend = run.logits(), run.attend
        self.streams, self.heads, self.mlp_inputs, self.mlps = (
            [vector for point, vector in kept.items() if point.signal == signal]
            for signal in (Signal.STREAM, Signal.HEADS, Signal.MLP_STREAM, Signal.MLP_ADDED)
        )


class HookedModel(Model):
    """A model of a family that we do not know, or one that is handed in as a TransformerBridge."""

    def __init__(
        self,
        bridge: Any,
        name: str,
        revision: str | None = None,
        unwrapped: Any = None,
        caveats: Sequence[str] = (),
        borrowed: Borrowed | None = None,
    ) -> None:
        """`unwrapped` is the Hugging Face model before TransformerLens rebuilt its modules, on the same weights."""
        self._bridge, self._unwrapped, config = bridge, unwrapped, bridge.cfg
        sizes = int(config.d_model), int(config.d_vocab), int(config.n_ctx)
        super().__init__(bridge.original_model, bridge.tokenizer, sizes, name, revision, caveats, borrowed)
        unsupported = InputError(
            f"{name} is not a decoder with attention heads in every layer. Choose another --model."
        )
        if not hasattr(bridge, "blocks") or not all(hasattr(block, "attn") for block in bridge.blocks):
            raise unsupported
        try:
            with torch.no_grad(), self.in_use():
                self._trial = _Trial(bridge, self.trial_tokens)
                patterns = attention_patterns(bridge, self.trial_tokens)
                # These heads write something whatever the tokens, which shows whether the MLPs read them.
                nudges = [Hook(Signal.HEADS.at(layer), lambda heads, _: heads + 1) for layer in range(config.n_layers)]
                other_last = (self.trial_tokens[:, -1:] + 1) % config.d_vocab
                altered = _Trial(bridge, torch.cat([self.trial_tokens[:, :-1], other_last], 1), nudges)
        except Exception as error:
            fault = str(error).partition("\n")[0][:200]
            raise InputError(
                f"{name} does not run with hooks on its heads and MLPs ({fault}). Choose another --model."
            ) from error
        if len(self._trial.heads) != config.n_layers:
            raise unsupported
        if any(pattern.shape[1] != config.n_heads for pattern in patterns):
            raise InputError(f"The layers of {name} do not all have {config.n_heads} heads. Choose another --model.")
        before, after = (trial.heads[0][: self.trial_tokens.shape[1] - 1] for trial in (self._trial, altered))
        self._is_causal = not before.isfinite().all() or self.agree(before, after)
        if self._is_encoder:
            raise unsupported  # an encoder predicts a masked token, and we would read its last one
        parallel = bool(altered.mlp_inputs) and all(
            torch.equal(read.cpu(), stream.cpu())
            for read, stream in zip(altered.mlp_inputs, altered.streams, strict=False)
        )
        self.graph = Graph(config.n_layers, config.n_heads, parallel, len(self._trial.mlps) == config.n_layers)
        self.d_head = self.d_heads[0]
        if any("mamba" in block.submodules for block in bridge.blocks):
            self.caveats = [*caveats, _MIXER]

    @property
    def bridge(self) -> Any:
        return self._bridge

    @property
    def d_heads(self) -> Sequence[int]:
        return [heads.shape[-1] for heads in self._trial.heads]

    @property
    def is_causal(self) -> bool:
        return self._is_causal

    @property
    def _is_encoder(self) -> bool:
        return not (self.is_causal or self.own.can_generate())

    @property
    def why_not_fast(self) -> str | None:
        if (reason := super().why_not_fast) or not self.blocks.layers[0].norm_after_attention:
            return reason
        return "it takes this family as a Hugging Face model, and not as a TransformerBridge"

    @property
    def prepends_bos(self) -> bool:
        return bool(self.bridge.cfg.default_prepend_bos) and self.has_bos

    @cached_property
    @torch.no_grad()
    def has_plain_logits(self) -> bool:
        if len(self._trial.streams) <= self.graph.n_layers or self.unembed.weight.shape[1] != self.width:
            return False
        # In half precision a mild cap would pass for rounding, so what follows the unembedding must change nothing.
        products: list[Tensor] = []
        with self.in_use(), self.bridge.unembed.register_forward_hook(lambda _, __, out: products.append(out.clone())):
            logits = bridge_logits(self.bridge, self.trial_tokens).cpu()
            ours = self.unembed(self.final_norm(self._trial.streams[-1]))
        return torch.equal(logits, products[0].to(logits)) and self.predict_alike(logits.flatten(0, 1), ours)

    @property
    def centres(self) -> bool:
        return not getattr(getattr(self.bridge, "ln_final", None), "uses_rms_norm", True)

    @cached_property
    def final_norm(self) -> Callable[[Tensor], Tensor]:
        return on_own_device(self.bridge.ln_final.original_component)

    @cached_property
    def unembed(self) -> Unembedding:
        head = self.bridge.unembed.original_component
        return Unembedding(head.weight, head.bias)

    def own_logits(self, tokens: Tensor) -> Tensor:
        with unrounded_attention(self.dtype):
            logits: Tensor = self._unwrapped(tokens, use_cache=False).logits if self._unwrapped else self.bridge(tokens)
        return logits[:, -1]

    def first_stream(self, tokens: Tensor) -> Tensor:
        return first_stream(self.bridge, tokens)

    def attention_patterns(self, tokens: Tensor) -> list[Tensor]:
        patterns = attention_patterns(self.bridge, tokens)
        if len(patterns) != self.graph.n_layers or not self._hooks_agree:
            raise NotApplicable(f"The attention patterns of {self.name} cannot be read.")
        return patterns

    @cached_property
    @torch.no_grad()
    def _hooks_agree(self) -> bool:
        return self.predict_alike(self.own_logits(self.trial_tokens), self._trial.logits[:, -1])

    def output_weight(self, layer: int) -> Tensor:
        try:
            weight: Tensor = self.bridge.blocks[layer].attn.W_O
        except (NotImplementedError, ValueError) as error:
            raise NotApplicable(
                f"The heads' output weights of {self.name} cannot be read, as when they are quantized or differ in "
                "size between layers. Metrics that only patch heads still apply."
            ) from error
        return weight.reshape(self.graph.n_heads, -1, self.width)

    def output_bias(self, layer: int) -> Tensor | None:
        bias: Tensor | None = getattr(self.bridge.blocks[layer].attn, "b_O", None)
        return bias

    def down_weight(self, layer: int) -> Tensor:
        weight: Tensor = self.bridge.blocks[layer].mlp.W_out
        return weight

    @torch.no_grad()
    def value_bias(self, layer: int, with_norm: bool) -> Tensor:
        block = self.bridge.blocks[layer]
        weight, bias = block.attn.W_V, block.attn.b_V
        read = block.ln1.original_component(torch.zeros_like(weight[:1, :, 0]))[0] * with_norm
        total: Tensor = read @ weight + (0 if bias is None else bias)
        return total.repeat_interleave(self.graph.n_heads // len(total), dim=0).flatten()

    @cached_property
    def has_edges(self) -> bool:
        try:
            return self._is_wired_by_edges()
        except torch.OutOfMemoryError:
            raise
        except (NotApplicable, RuntimeError, ValueError, AttributeError):
            return False  # a projection is quantized, absent or of another shape, as when it also gives a gate

    def _is_wired_by_edges(self) -> bool:
        trial = self._trial
        if len(trial.streams) != self.graph.n_layers + 1:
            return False
        if not len(trial.mlp_inputs) == len(trial.mlps) == len(self.graph.mlps):
            return False
        for layer, block in enumerate(self.bridge.blocks):
            if not all(hasattr(block.attn, name) for name in "qkv") or not hasattr(block, "ln1"):
                return False
            stream, heads = trial.streams[layer].to(trial.heads[layer].device), trial.heads[layer]
            bias = self.output_bias(layer)
            with torch.no_grad(), self.in_use():
                written = torch.einsum("the,hed->td", heads, self.output_weight(layer)) + (0 if bias is None else bias)
                inputs = stream[:, None, None].repeat(1, self.graph.n_heads, 3, 1)
                repeated = trial.attend(layer, inputs)
                inputs[:, 0] = stream.roll(1, 0)[:, None]
                beside = trial.attend(layer, inputs)[:, 1:]  # a norm over all heads' queries would move these too
            after = stream + written
            if self.has_mlps:
                if not self.agree(trial.mlp_inputs[layer], stream if self.graph.parallel else after):
                    return False
                after = after + trial.mlps[layer].to(stream.device)
            if not (
                self.agree(heads, repeated)
                and self.agree(repeated[:, 1:], beside)
                and self.agree(trial.streams[layer + 1], after)
            ):
                return False
        return True
