"""A loaded model: what the rest of the code may ask of it, however its wiring became known."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from math import prod
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import PreTrainedModel

from ..errors import InputError, NotApplicable
from ..memo import Remembering
from ..units.graph import LOGITS, Graph, Node
from ..units.hook_points import HookPoint
from ..units.images import is_of_image
from ..units.interface import Interface, interface_of
from ..units.vision_families import VISION_FAMILIES
from .blocks import FAMILIES, Blocks, family_name
from .borrowed import Borrowed
from .compute.modes import usual_modes
from .compute.products import upcast
from .compute.unembedding import Unembedding
from .hooked import HookedPass, Wrapped, reached
from .stand_in import numbering_tokenizer
from .vision.processor import Processor
from .vision.tower import Tower

_TOKENS_FOR_SCALE = 4096
_WIDEST_SPREAD = 20.0  # of log-probabilities. Pythia's unused tokens lie 1,000 below the others, and would set it
_WORST_TO_TYPICAL = 10  # how far the worst rounding error may lie above the typical one


class Model(Remembering, ABC):
    """A model's weights and tokenizer, and how its family is wired."""

    graph: Graph

    def __init__(
        self,
        own: Any,
        tokenizer: Any,
        sizes: tuple[int, int, int],
        name: str,
        revision: str | None,
        caveats: Sequence[str],
        borrowed: Borrowed | None,
    ) -> None:
        """`own` is the model that computes, and `sizes` are its width, vocabulary and context.

        A model whose tokenizer is None gets a stand-in for one, and its prompts are token ids.
        """
        super().__init__()
        self.own, self.name, self.revision, self.caveats = own, name, revision, caveats
        self._borrowed, self.processor = borrowed, Processor()
        self.width, self.vocabulary, self.context = sizes
        parameter = next(own.parameters())
        self.device: torch.device = parameter.device
        self.dtype: torch.dtype = parameter.dtype
        self.bytes_per_stream: int = self.width * parameter.element_size()
        trial = torch.randint(self.vocabulary, (2, min(6, self.context)), generator=torch.Generator().manual_seed(0))
        self.trial_tokens: Int[Tensor, "2 6"] = trial.to(self.device)
        self.has_tokenizer = tokenizer is not None
        self.tokenizer = tokenizer if self.has_tokenizer else numbering_tokenizer(max(self.vocabulary, self.n_outputs))
        if self.n_outputs < 2:
            raise InputError(f"{name} has one output, and scores compare several. Give it a logit for each answer.")
        if self.has_tokenizer and len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise InputError(f"The tokenizer of {name} has no words. Save it again with save_pretrained.")

    @property
    @abstractmethod
    def wrapped(self) -> Wrapped:
        """The model as TransformerLens wraps it."""

    @property
    @abstractmethod
    def prepends_bos(self) -> bool:
        """Whether TransformerLens puts BOS before this model's prompts."""

    @property
    @abstractmethod
    def is_causal(self) -> bool:
        """Whether a token sees none that comes after it."""

    @abstractmethod
    def takes_edges(self, receiver: Node) -> bool:
        """Whether an edge into this head, this MLP or the logits can be patched by itself."""

    @property
    @abstractmethod
    def has_midstream(self) -> bool:
        """Whether there is a stream between a layer's mixer and its MLP."""

    @property
    @abstractmethod
    def has_plain_logits(self) -> bool:
        """Whether `final_norm` and `unembed` are all that comes after the last block."""

    @property
    @abstractmethod
    def final_norm(self) -> Callable[[Tensor], Tensor]:
        """Its result is on the device of what it is given."""

    @property
    @abstractmethod
    def unembed(self) -> Unembedding: ...

    @abstractmethod
    def own_logits(self, tokens: Int[Tensor, "rows width"]) -> Float[Tensor, "rows vocabulary"]:
        """Return the logits at the last token, or at an encoder's first, by Hugging Face's forward pass."""

    @abstractmethod
    def first_stream(self, tokens: Int[Tensor, "rows width"]) -> Float[Tensor, "rows width d"]:
        """What the first block reads: the embeddings after any scale, norm or projection."""

    @abstractmethod
    def output_weight(self, layer: int) -> Float[Tensor, "heads d_head d"]:
        """Return the heads' output matrices, times the gain of any norm after attention."""

    def as_written(self, layer: int, heads: Float[Tensor, "tokens heads d_head"]) -> Tensor:
        """Apply the scale of any norm after attention. `output_weight` then gives each head's part of the stream."""
        return heads

    def gain_after(self, point: HookPoint) -> Float[Tensor, " d"] | None:
        """Return the gain of the norm between this point of attention or the MLP and the stream, if there is one."""
        return None

    @property
    def couples_heads(self) -> bool:
        """Whether what a head writes depends on the other heads of its layer."""
        return False

    @abstractmethod
    def output_bias(self, layer: int) -> Float[Tensor, " d"] | None: ...

    @property
    def centres(self) -> bool:
        """Whether its norms take the mean out, so that a constant added to the whole stream changes nothing."""
        return not getattr(getattr(self.wrapped.bridge, "ln_final", None), "uses_rms_norm", True)

    @property
    def has_edges(self) -> bool:
        """Whether all edges can be patched, and scored by their gradients."""
        return all(map(self.takes_edges, (LOGITS, *self.graph.component_of)))

    @property
    def reads_tokens_later(self) -> bool:
        """Whether its layers get the tokens by another way than the stream, as by Gemma's per-layer embeddings."""
        return False

    @cached_property
    def interface(self) -> Interface:
        return interface_of(self.name, config_of(self.own) if isinstance(self.own, PreTrainedModel) else {})

    @cached_property
    def tower(self) -> Tower | None:
        """What turns images into features, if it is a decoder that reads them."""
        kind = getattr(getattr(self.own, "config", None), "model_type", None)
        return Tower(self.unwrapped, self.processor) if kind in VISION_FAMILIES else None

    @property
    def unwrapped(self) -> Any:
        """The model with none of TransformerLens's modules in it, where there is such a one."""
        return self.own

    def inputs(self, tokens: Tensor, towards: tuple[Tensor, float] | None = None) -> tuple[Tensor, dict[str, Any]]:
        """Return what its forward pass takes for these tokens: their ids, and any further arguments."""
        return self.tower.inputs(tokens, towards) if self.tower else (tokens, {})

    @property
    def n_outputs(self) -> int:
        """How many logits it gives at a token."""
        return self.vocabulary

    @property
    def embed(self) -> Callable[[Tensor], Tensor]:
        """Its table of token embeddings."""
        table: Callable[[Tensor], Tensor] = self.own.get_input_embeddings()
        return table

    def first_felt(self, position: int) -> int:
        """Return the first position at which a change at this one can be felt."""
        return position if self.is_causal else 0

    def output_of(self, run: HookedPass, places: Int[Tensor, " tokens"]) -> Tensor:
        """Make a pass with hooks, and return what `logits_from` takes. Only these places are unembedded."""
        if self.has_plain_logits:
            return self.final_norm(reached(LOGITS.reads, run.logits)[0].to(places.device)[places])
        return run.logits_at(places, self.unembed).to(places.device)

    def logits_from(self, output: Tensor) -> Float[Tensor, "*tokens vocabulary"]:
        """A pass ends after the final norm if the logits are plain, and otherwise with the logits."""
        return self.unembed(output) if self.has_plain_logits else output

    @cached_property
    def blocks(self) -> Blocks:
        with self.in_use():  # so that its views of the weights are constants
            return Blocks(self.own, self.tower)

    @property
    def known_neurons(self) -> Sequence[int] | None:
        """The number in each layer, if no trial run is needed to find them."""
        return None

    @property
    def why_not_fast(self) -> str | None:
        if (kind := family_name(self.own.config.to_dict())) not in FAMILIES:
            return f"it does not know the {kind} architecture"
        if getattr(self.own.config, "quantization_config", None):
            return "its weights are quantized"
        if self.has_hooks:
            return "its modules have hooks, which the fast back end would pass by"
        if len({parameter.device for parameter in self.own.parameters()}) > 1:
            return "the model is spread over several devices"
        if self._rope.get("rope_type") == "dynamic":
            return "its rotary frequencies depend on the prompt's length"
        return None

    @cached_property
    def bytes_per_token(self) -> int:
        """The memory that a record takes for each token."""
        layers = range(self.graph.n_layers)
        return sum(2 * self.width + 3 * prod(self.graph.head_shape(layer)) for layer in layers) * self.dtype.itemsize

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Whatever runs the model does so within this."""
        with usual_modes(), self._borrowed.in_use() if self._borrowed else nullcontext():
            yield

    @property
    def has_hooks(self) -> bool:
        """Whether the user has put hooks on it."""
        return self._borrowed is not None and self._borrowed.has_hooks

    def require_unchanged(self) -> None:
        if self._borrowed:
            self._borrowed.require_unchanged()

    @property
    def has_bos(self) -> bool:
        """Where there is none, the end-of-text token has been put in its place."""
        return bool(self.tokenizer.init_kwargs.get("bos_token")) or self.tokenizer.bos_token != self.tokenizer.eos_token

    @cached_property
    def stop_tokens(self) -> list[int]:
        """The tokens that end a response: those of its generation config, or else its tokenizer's end of text."""
        ids = getattr(getattr(self.own, "generation_config", None), "eos_token_id", None)
        if ids is None and self.has_tokenizer:
            ids = self.tokenizer.eos_token_id
        return [ids] if isinstance(ids, int) else list(ids or ())

    def is_long(self, n_tokens: int) -> bool:
        """Whether a batch of this width gets other rotary frequencies, in all its rows."""
        return self._rope.get("rope_type") == "longrope" and n_tokens > self._rope["original_max_position_embeddings"]

    @property
    def _rope(self) -> dict[str, Any]:
        return getattr(self.own.config.get_text_config(), "rope_parameters", None) or {}

    @cached_property
    @torch.no_grad()
    def embedding_deviation(self) -> float:
        """The standard deviation of the token embeddings, in the units of the stream that the first block reads."""
        tokens = torch.linspace(0, self.vocabulary - 1, _TOKENS_FOR_SCALE, device=self.device).long()
        raw = self.embed(tokens).cpu().double()
        read = self.first_stream(tokens[:, None])[:, 0].cpu().double()
        # Over tokens, which leaves the position's embedding out.
        return float(raw.std() * (read.var(0).mean() / raw.var(0).mean()).sqrt())

    def logits_of(
        self, stream: Float[Tensor, "prompts heads d"], tokens: Sequence[Sequence[int]]
    ) -> Float[Tensor, "prompts heads"]:
        """Return the mean logit of each prompt's tokens from a final stream, above the mean of all logits."""
        if any(is_of_image(token) for some in tokens for token in some):
            raise NotApplicable("An image's token is no word, so it has no logit.")
        weight = self.unembed.weight
        own = torch.stack([weight[list(some)].mean(0) for some in tokens])
        return torch.einsum(
            "phd,pd->ph", upcast(self.final_norm(stream)), upcast(own - weight.mean(0)).to(stream.device)
        )

    def agree(self, one: Tensor, other: Tensor) -> bool:
        """Say whether the two are equal up to the rounding of the model's dtype."""
        one, other = one.cpu().double(), other.cpu().double()
        return one.shape == other.shape and bool((one - other).norm() <= self._tolerance * one.norm())

    def predict_alike(self, own: Float[Tensor, "*tokens vocabulary"], other: Tensor) -> bool:
        """Whether these logits give the same log-probabilities, for the typical token and for the worst.

        A common offset widens the tolerance only by the rounding of logits of that size in the model's dtype.
        """
        if own.shape != other.shape:
            return False
        own, other = own.cpu().double(), other.cpu().double()
        rounding = torch.finfo(self.dtype).eps * own.abs().amax(-1, keepdim=True)
        errors = ((own.log_softmax(-1) - other.log_softmax(-1)).abs() - rounding).clamp(min=0)
        allowed = self._tolerance * own.std(-1).clamp(max=_WIDEST_SPREAD)
        typical, worst = errors.square().mean(-1).sqrt(), errors.amax(-1)
        return bool(((typical <= allowed) & (worst <= _WORST_TO_TYPICAL * allowed)).all())

    @property
    def _tolerance(self) -> float:
        return max(1e-3, 8 * torch.finfo(self.dtype).eps)

    @property
    def why_no_edges(self) -> str:
        if getattr(getattr(self.own, "config", None), "quantization_config", None):
            return f"The weights of {self.name} are quantized, so a head's output cannot be followed by itself."
        if self.takes_edges(LOGITS) and not all(map(self.graph.attends, self.graph.heads)):
            return (
                f"Some heads of {self.name} belong to a recurrent or convolutional mixer, and have no query, key or "
                "value that an edge could enter."
            )
        return (
            f"In {self.name} the heads do not write straight into a stream that later heads and MLPs read through "
            "one norm, each head by itself, so a single edge has no effect of its own."
        ) + " Or rounding hides that they do, which --dtype float32 would show." * (self.dtype.itemsize < 4)

    def require_edges(self, into: Iterable[Node] | None = None) -> None:
        """Require those into some receivers, or all."""
        if not (self.has_edges if into is None else all(map(self.takes_edges, into))):
            raise NotApplicable(f"{self.why_no_edges} Metrics on whole heads still apply.")


def config_of(model: Any) -> dict[str, Any]:
    """Return a loaded model's config, as if its own class had saved it."""
    return dict(model.config.to_dict(), architectures=[type(model).__name__])


def on_own_device(module: Any) -> Callable[[Tensor], Tensor]:
    """Wrap the module for a tensor that may be on another layer's device."""
    device = next((parameter.device for parameter in module.parameters()), None)
    return lambda tensor: module(tensor.to(device or tensor.device)).to(tensor.device)
