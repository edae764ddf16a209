"""A classifier of images. Its first token is its own, and each of the others is a patch of the image."""

from typing import Any

import torch
from cachetools import LRUCache
from jaxtyping import Float, Int
from torch import Tensor

from ...errors import InputError, NotApplicable
from ...units.images import MOST_TOKENS, Layout, Picture, tokens_for
from ..compute.attention import unrounded_attention
from ..vision.processor import Options
from .model import EncoderModel

_MOST_BYTES = 2**30  # of embedded images on the host. Past that, the least recently used are read again
_BLANK = 0  # stands for an image of zeros, whose embeddings say only where a token is


class PatchModel(EncoderModel):
    """A row of tokens is 0, and then the tokens of one image."""

    @property
    def _patching(self) -> Any:
        return self.own.base_model.embeddings.patch_embeddings

    @property
    def _limits(self) -> tuple[int, int]:
        return 1, 1 + self._patching.num_patches

    def _set_up_input(self) -> None:
        """The images of its trials are noise, so that they need no processor."""
        shape = self._patching.num_channels, *self._patching.image_size
        trials = [tokens_for(f"trial {number}", self.context - 1) for number in range(2)]
        noises = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
        self._made_up = {_BLANK: torch.zeros(shape), trials[0][0]: noises[0], trials[1][0]: noises[1]}
        self.trial_tokens = torch.tensor([(0, *tokens) for tokens in trials], device=self.device)
        self._embedded: LRUCache[int, Tensor] = LRUCache(_MOST_BYTES, lambda stream: stream.nbytes)

    def layout(self, picture: Picture, options: Options) -> Layout:
        rows, columns = (
            whole // part for whole, part in zip(self._patching.image_size, self._patching.patch_size, strict=True)
        )
        tokens = self.processor.tokens(picture, options, rows * columns)
        return Layout(picture, tokens, "", (rows, columns), self.processor.seen(picture, options))

    def _pixels(self, image: int) -> Float[Tensor, "channels height width"]:
        """`image` is the id of its first token."""
        if (pixels := self._made_up.get(image)) is None:
            (pixels,) = self.processor.prepared(*self.processor.image_of(image))["pixel_values"]
        if pixels.shape != (wanted := self._made_up[_BLANK].shape):
            made, read = (" by ".join(map(str, shape)) for shape in (pixels.shape, wanted))
            raise InputError(
                f"The processor makes images of {made} numbers, and {self.name} reads {read}. Use its own processor, "
                "with no --processor-option that changes their size."
            )
        return pixels.to(self.device, self.dtype)

    def _images(self, tokens: Int[Tensor, "rows width"]) -> list[int]:
        lasts = tokens[:, -1:].clamp(max=_BLANK)
        firsts = lasts - lasts % MOST_TOKENS
        in_order = (firsts + torch.arange(tokens.shape[1] - 1, device=tokens.device)) * (firsts < 0)
        assert torch.equal(tokens[:, 1:], in_order), "a row is not one image"
        return firsts.flatten().tolist()

    @torch.no_grad()
    def embedded(self, tokens: Int[Tensor, "rows width"]) -> Float[Tensor, "rows width d"]:
        def of(image: int) -> Tensor:
            if (stream := self._embedded.get(image)) is None:
                stream = self._embedded[image] = self.own.base_model.embeddings(self._pixels(image)[None])[0].cpu()
            return stream

        return torch.stack(list(map(of, self._images(tokens))))[:, : tokens.shape[1]].to(self.device)

    def padding(self, tokens: Tensor) -> None:
        return None

    def own_logits(self, tokens: Tensor) -> Tensor:
        with unrounded_attention(self.dtype):
            logits: Tensor = self.own(torch.stack(list(map(self._pixels, self._images(tokens))))).logits
        return logits

    @property
    def embed(self) -> Any:
        raise NotApplicable(
            f"{self.name} has no embeddings of words, by which noise is sized. Give twins, in a column corrupt_image."
        )
