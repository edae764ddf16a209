"""What a run begins with: its tokens, and any change to their embeddings."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..errors import NotApplicable
from ..interventions import Source
from ..models.compute.products import upcast
from ..models.model import Model
from .batch import Batch


def model_input(model: Model, batch: Batch) -> tuple[Int[Tensor, "rows width"], Float[Tensor, "places d"] | None]:
    """Return the tokens, and what is added to the stream that the first block reads."""
    longest = dict(sorted(zip(batch.prompt_of_row, batch.lengths.tolist(), strict=True)))
    if len(set(map(model.is_long, longest.values()))) > 1:
        raise NotApplicable("The texts lie on both sides of the length at which the rotary scaling changes.")
    source = batch.source
    own, shift = batch.tokens(source), _noise(model, batch)
    if source.towards is None:
        return own, shift
    theirs = batch.of(Source(source.towards))
    places = batch.counterparts(theirs, None)
    if model.tower:  # a part of an image cannot be read by itself
        way = model.first_stream(theirs.tokens(theirs.source)).flatten(0, 1)[places]
    else:  # which keeps the embeddings of the positions as they are
        way = model.first_stream(other_tokens(batch)).flatten(0, 1)
    way = way - model.first_stream(own).flatten(0, 1)
    if (their_noise := _noise(model, theirs)) is not None:
        way += their_noise[places]
    return own, source.blend * way + (0 if shift is None else (1 - source.blend) * shift)


def other_tokens(batch: Batch) -> Int[Tensor, "rows width"]:
    """For each token, return its counterpart in the texts towards which the batch's embeddings are moved."""
    assert batch.source.towards
    theirs = batch.of(Source(batch.source.towards))
    return theirs.tokens(theirs.source).flatten()[batch.counterparts(theirs, None)].view(-1, batch.width)


def _noise(model: Model, batch: Batch) -> Float[Tensor, "places d"] | None:
    """It is seeded by prompt and drawn position by position, so that the batch and the device make no difference."""
    noises = [batch.source.texts[index].noise for index in batch.prompt_of_row]
    if not any(noises):
        return None
    if model.reads_tokens_later:
        raise NotApplicable(
            f"The layers of {model.name} also get each token's embedding directly, so noise on the first one would not "
            "hide the token. Give twins, or use --twins shuffle."
        )
    shift = np.zeros((len(noises), batch.width, model.width))
    for row, noise in zip(shift, noises, strict=True):
        if noise:
            draws = np.random.default_rng(noise.seed).normal(size=(max(noise.positions) + 1, model.width))
            row[list(noise.positions)] = noise.deviations * model.embedding_deviation * draws[list(noise.positions)]
    return torch.as_tensor(shift).flatten(0, 1).to(model.dtype).to(batch.device)


def position_offsets(model: Model, pooled: Int[Tensor, " tokens"], width: int) -> Float[Tensor, "width d"]:
    """Give each position's embedding less the mean one of tokens at the `pooled` positions.

    Added to the mean of those tokens' embeddings, this puts back what says where a token stands. A twin has the same
    positions as its prompt, so no claim lists an edge for them. In a model with rotary positions the offsets are 0.
    """
    shares = pooled.cpu().bincount(minlength=width).numpy() / len(pooled)
    embedded = upcast(model.first_stream(torch.zeros(1, len(shares), dtype=torch.long, device=model.device))[0])
    return embedded[:width] - torch.as_tensor(shares).to(embedded) @ embedded
