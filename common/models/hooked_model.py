"""Any decoder that TransformerLens can wrap, and what a trial run through its hooks shows about its wiring."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, NotApplicable
from ..units.components import Component, Computes
from ..units.graph import Graph, Kind, Node
from ..units.hook_points import HookPoint, Signal, outputs_and_streams
from ..units.interface import ENCODERS_IN_WORDS
from .anatomy import components_of
from .borrowed import Borrowed
from .compute.attention import unrounded_attention
from .compute.unembedding import Unembedding
from .hooked import Hook, HookedPass, Wrapped, keeping, reached
from .model import Model, on_own_device
from .taps import bridge_logits, module_at

_TOKENS_LATER = (
    "The layers of this model also get each token's embedding directly. That path is no unit of any circuit and is "
    "never patched, so it can carry a token past a patch of the stream."
)
_IMAGES_LATER = (
    "This model adds any image to the stream again after its first layers. That path is no unit of any circuit, so it "
    "can carry the image past a patch of the stream in those layers."
)
# What an odd model raises when a projection is quantized, absent or of another shape, as when it also gives a gate.
_UNREADABLE = (NotApplicable, RuntimeError, ValueError, AttributeError)


class _Trial(dict[HookPoint, Tensor]):
    """The streams, the nodes' outputs and what the MLPs read in one run."""

    def __init__(self, wrapped: Wrapped, tokens: Tensor, edits: Sequence[Hook] = ()) -> None:
        n_layers = wrapped.graph.n_layers
        inner = (signal.at(n) for n in range(n_layers) for signal in (Signal.ATTENTION_ADDED, Signal.MLP_STREAM))
        run = HookedPass(wrapped, tokens, [*keeping([*outputs_and_streams(n_layers), *inner], self), *edits])
        self.logits, self.attend = run.logits(), run.attend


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
        self.bridge, self._unwrapped, config = bridge, unwrapped, bridge.cfg
        sizes = int(config.d_model), int(config.d_vocab), int(config.n_ctx)
        super().__init__(bridge.original_model, bridge.tokenizer, sizes, name, revision, caveats, borrowed)
        unsupported = InputError(
            f"{name} is not a decoder whose heads can be patched. Choose another --model. An encoder must be "
            f"{ENCODERS_IN_WORDS}, and no TransformerBridge."
        )
        if not hasattr(bridge, "blocks"):
            raise unsupported
        try:
            with torch.no_grad(), self.in_use():
                self.graph = Graph(tuple(components_of(bridge, self.trial_tokens)))
                mixers = [one for one in self.graph.components if one.computes is not Computes.MLP]
                is_listed = len({one.layer for one in self.graph.components}) == len(bridge.blocks)
                if not (is_listed and mixers and all(one.width for one in mixers)):
                    raise unsupported
                self._try()
        except InputError:
            raise
        except Exception as error:
            fault = str(error).partition("\n")[0][:200]
            raise InputError(
                f"{name} does not run with hooks on its heads and MLPs ({fault}). Choose another --model."
            ) from error
        if self._is_encoder:
            raise unsupported  # an encoder predicts a masked token, and we would read its last one
        self.caveats = [*caveats, *[_TOKENS_LATER] * self._reads_tokens_later]
        self.caveats += [_IMAGES_LATER] * bool(self.tower and self.tower.family.feeds_later_layers)

    def _try(self) -> None:
        """Find out whether the model is causal, what its MLPs read, and which components add straight to the stream."""
        tokens, graph = self.trial_tokens, self.graph
        trial = self._trial = _Trial(self.wrapped, tokens)
        # These heads write something whatever the tokens, which shows whether the MLPs read them.
        nudges = [Hook(Signal.HEADS.at(layer), lambda heads, _: heads + 1) for layer in range(graph.n_layers)]
        others = torch.cat([tokens[:, :-1], (tokens[:, -1:] + 1) % self.vocabulary], 1)
        altered = self._altered = _Trial(self.wrapped, others, nudges)
        before, after = (one[graph.heads[0].vector][: tokens.shape[1] - 1] for one in (trial, altered))
        self._is_causal = not before.isfinite().all() or self.agree(before, after)
        first = Hook(Signal.STREAM.at(0), lambda *_: trial[Signal.STREAM.at(0)])
        logits = HookedPass(self.wrapped, others, [first]).logits()
        self._reads_tokens_later = not logits.allclose(trial.logits, self._tolerance, self._tolerance, equal_nan=True)
        both = [node.layer for node in graph.mlps if graph.heads_in(node.layer) and node.reads in altered]
        inputs = ((altered[Signal.MLP_STREAM.at(n)].cpu(), altered[Signal.STREAM.at(n)].cpu()) for n in both)
        self.graph = replace(graph, parallel=bool(both) and all(torch.equal(*pair) for pair in inputs))
        straight = [self._adds_straight(layer) for layer in range(graph.n_layers)]
        # If a layer has an MLP that we cannot hook, a test of the others would pass for a test of all.
        hooked = {one.layer for one in graph.components if one.computes is Computes.MLP and one.width}
        has_mlps = all(layer in hooked or self._has_midstream(layer) for layer in range(graph.n_layers))
        kept = (one for one in graph.components if one.computes is not Computes.MLP or (has_mlps and one.width))
        self.graph = replace(self.graph, components=tuple(replace(c, adds_straight=straight[c.layer]) for c in kept))

    def _has_midstream(self, layer: int) -> bool:
        """Whether the MLP, or else the next layer, reads just the stream and what the mixer adds to it."""
        trial = self._trial
        read = trial.get(Signal.MLP_STREAM.at(layer), trial.get(Signal.STREAM.at(layer + 1)))
        added = trial.get(Signal.ATTENTION_ADDED.at(layer), torch.zeros(()))
        return read is not None and self.agree(read, trial[Signal.STREAM.at(layer)].cpu() + added.cpu())

    def _adds_straight(self, layer: int) -> bool:
        """Whether the next stream is the sum of this one, each head's product with its weights, and the MLP."""
        trial = {point: vector.cpu() for point, vector in self._trial.items() if 0 <= point.layer - layer <= 1}
        stream = after = trial[Signal.STREAM.at(layer)]
        if (heads := self._trial.get(Signal.HEADS.at(layer))) is not None:
            try:
                written, bias = torch.einsum("the,hed->td", heads, self.output_weight(layer)), self.output_bias(layer)
            except torch.OutOfMemoryError:
                raise
            except _UNREADABLE:
                return False
            after = stream + (written if bias is None else written + bias).cpu()
        if (added := trial.get(Signal.MLP_ADDED.at(layer))) is not None:
            read = trial.get(Signal.MLP_STREAM.at(layer))
            if read is None or not self.agree(read, stream if self.graph.parallel else after):
                return False
            after = after + added
        return (following := trial.get(Signal.STREAM.at(layer + 1))) is not None and self.agree(following, after)

    @property
    def wrapped(self) -> Wrapped:
        return Wrapped(self.bridge, self.graph)

    @cached_property
    def has_midstream(self) -> bool:
        return not self.graph.parallel and all(map(self._has_midstream, range(self.graph.n_layers)))

    @property
    def reads_tokens_later(self) -> bool:
        return self._reads_tokens_later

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
        final = self._trial.get(Signal.STREAM.at(self.graph.n_layers))
        if final is None or self.unembed.weight.shape[1] != self.width:
            return False
        # In half precision a mild cap would pass for rounding, so what follows the unembedding must change nothing.
        products: list[Tensor] = []
        with self.in_use(), self.bridge.unembed.register_forward_hook(lambda _, __, out: products.append(out.clone())):
            logits = bridge_logits(self.bridge, self.trial_tokens).cpu()
            ours = self.unembed(self.final_norm(final))
        return torch.equal(logits, products[0].to(logits)) and self.predict_alike(logits.flatten(0, 1), ours)

    @cached_property
    def final_norm(self) -> Callable[[Tensor], Tensor]:
        return on_own_device(self.bridge.ln_final.original_component)

    @cached_property
    def unembed(self) -> Unembedding:
        head = self.bridge.unembed.original_component
        return Unembedding(head.weight, head.bias)

    @property
    def unwrapped(self) -> Any:
        return self._unwrapped or self.own

    def own_logits(self, tokens: Tensor) -> Tensor:
        (ids, inputs), own = self.inputs(tokens), self._unwrapped
        with unrounded_attention(self.dtype):
            logits: Tensor = own(ids, use_cache=False, **inputs).logits if own else self.bridge(ids, **inputs)
        return logits[:, -1]

    @torch.no_grad()
    def first_stream(self, tokens: Tensor) -> Tensor:
        ids, inputs = self.inputs(tokens)
        return reached(Signal.STREAM.at(0), HookedPass(self.wrapped, ids, **inputs).logits)[0].view(*ids.shape, -1)

    def output_weight(self, layer: int) -> Tensor:
        mixers, (_, widest) = self.graph.mixers_in(layer), self.graph.head_shape(layer)
        weights = [self._output_projection(one)[0].reshape(one.n_units, -1, self.width) for one in mixers]
        if len(weights) == 1:
            return weights[0]
        return torch.cat([nn.functional.pad(weight, (0, 0, 0, widest - weight.shape[1])) for weight in weights])

    def output_bias(self, layer: int) -> Tensor | None:
        biases = [bias for one in self.graph.mixers_in(layer) if (bias := self._output_projection(one)[1]) is not None]
        return sum(biases[1:], biases[0]) if biases else None

    def _output_projection(self, mixer: Component) -> tuple[Tensor, Tensor | None]:
        """TransformerLens knows the layouts of attention's weights, but takes all layers to have one size."""
        path = mixer.hooked_at[Signal.HEADS][0].removesuffix(".hook_in").replace(".hook_z", ".o")
        module = getattr(wrapper := module_at(self.bridge, path), "original_component", wrapper)
        if type(module) is nn.Linear and module.weight.is_floating_point():
            return module.weight.T, module.bias
        try:
            attention = self.bridge.blocks[mixer.layer].attn if mixer.computes is Computes.ATTENTION else module
            return attention.W_O, getattr(attention, "b_O", None)
        except (NotImplementedError, ValueError, AttributeError) as error:
            raise NotApplicable(
                f"The heads' output weights of {self.name} cannot be read, as when they are quantized. Metrics that "
                "only patch heads still apply."
            ) from error

    def takes_edges(self, receiver: Node) -> bool:
        return self._is_a_sum and (receiver.kind != Kind.HEAD or receiver.layer in self._layers_with_head_inputs)

    @cached_property
    def has_edges(self) -> bool:
        """The gradients of all edges are worked out a layer at a time, for layers that are all alike."""
        kinds = Counter((one.computes, one.n_units) for one in self.graph.components)
        return set(kinds.values()) == {self.graph.n_layers} and super().has_edges

    @cached_property
    def _is_a_sum(self) -> bool:
        return all(one.adds_straight for one in self.graph.components)

    @cached_property
    def _layers_with_head_inputs(self) -> set[int]:
        return set(filter(self._has_head_inputs, range(self.graph.n_layers)))

    def _has_head_inputs(self, layer: int) -> bool:
        """Whether the layer's attention can be repeated with a stream for each head, which no other head sees."""
        if [one.computes for one in self.graph.mixers_in(layer)] != [Computes.ATTENTION]:
            return False
        # The streams are another run's, since a gate on the heads would go on reading this one's, past every edge.
        trial, heads = self._trial, self._altered[Signal.HEADS.at(layer)]
        stream = self._altered[Signal.STREAM.at(layer)].to(heads.device)
        try:
            block = self.bridge.blocks[layer]
            if not all(hasattr(block.attn, name) for name in "qkv") or not hasattr(block, "ln1"):
                return False
            with torch.no_grad(), self.in_use():
                inputs = stream[:, None, None].repeat(1, heads.shape[1], 3, 1)
                repeated = trial.attend(layer, inputs)
                inputs[:, 0] = stream.roll(1, 0)[:, None]
                beside = trial.attend(layer, inputs)[:, 1:]  # a norm over all heads' queries would move these too
        except torch.OutOfMemoryError:
            raise
        except _UNREADABLE:
            return False
        return self.agree(heads, repeated) and torch.equal(repeated[:, 1:], beside)
