"""Random prompts on a model, laid out once for our engine and once for plain hooks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..engine.engine import Engine
from ..engine.fast.decoder import LEAST_ATTENDED_APART
from ..errors import NotApplicable
from ..experiment.encoders import encoder_for
from ..experiment.experiment import Experiment
from ..models.model import Model
from ..prompts.pairs import END, START, Example, Score, Text
from ..prompts.prompts import Prompts
from ..reporter import Reporter
from ..settings import Settings
from ..stats.arithmetic import Array
from ..units.graph import Node
from ..units.hook_points import HookPoint, Signal
from .plain import Modules, Plain, Vector

_COMMON_TOKENS = 10_000
_LIKELY_ANSWERS = 50  # the logits of tokens that were never trained can swing by hundreds


class Trial:
    """Has `count` prompts of each length. A twin shares its prompt's first quarter, as our engine must notice.

    All texts begin with the same `opening` tokens.
    """

    def __init__(self, model: Model, modules: Modules, lengths: Sequence[int], count: int, opening: int = 0) -> None:
        self.model, self.modules, self._rng = model, modules, np.random.default_rng(len(lengths))
        self._encoder = encoder_for(model, Settings())
        common = np.arange(min(model.vocabulary, len(model.tokenizer), _COMMON_TOKENS))
        # The first tokens are single bytes, some of which are in no text.
        self._words = np.setdiff1d(common[len(common) // 10 :], list(self._encoder.special))
        self._opening = self._rng.choice(self._words, opening)
        self.batches = [self._drawn(length, count) for length in lengths]

    def _drawn(self, length: int, count: int) -> Plain:
        """The answers are the likely ones on which a prompt and its twin disagree most, so that effects are large."""
        model, tokens = self.model, self._rng.choice(self._words, (2, count, length))
        tokens[1, :, : length // 4] = tokens[0, :, : length // 4]
        tokens[..., : len(self._opening)] = self._opening
        if model.interface.is_encoder:
            tokens[..., 0], tokens[..., -1] = model.tokenizer.cls_token_id, model.tokenizer.sep_token_id
        elif self._encoder.bos:
            tokens[..., 0] = model.tokenizer.bos_token_id
        clean, twin = torch.tensor(tokens, device=model.device)
        plain = Plain(self.modules, clean, twin, torch.empty(0), model.interface.is_encoder)
        outputs = self._words if model.n_outputs == model.vocabulary else np.arange(model.n_outputs)
        own, other = (on_host(plain.logits(one))[:, 0, outputs] for one in (clean, twin))
        likely = np.argsort(np.maximum(own - own.max(1)[:, None], other - other.max(1)[:, None]))[:, -_LIKELY_ANSWERS:]
        order = np.take_along_axis(likely, np.take_along_axis(own - other, likely, 1).argsort(1), 1)
        return replace(plain, answers=torch.tensor(outputs[order[:, [-1, 0]]]))

    def experiment(self, backend: str) -> Experiment:
        """Return a new one, which has computed nothing yet."""
        at, examples = START if self.model.interface.is_encoder else END, []
        for batch in self.batches:
            for *texts, (right, wrong) in zip(
                *(one.tolist() for one in (batch.clean, batch.twin, batch.answers)), strict=True
            ):
                clean, twin = (Text(tuple(text), {"middle": len(text) // 2}, scored_at=at) for text in texts)
                examples.append(Example(clean, twin, ((right,),), ((wrong,),)))
        prompts = Prompts("random", examples, Score.LOGIT_DIFF, self._encoder)
        return Experiment(Engine.start(self.model, prompts, backend, None, Reporter()), Settings())

    def plain(self, work: Callable[[Plain], Tensor], n_runs: int = 3) -> tuple[Array, Array]:
        """Return what plain hooks give for each prompt, and how far rounding alone moves that."""
        runs = [[on_host(work(replace(one, jitter=n))) for one in self.batches] for n in range(n_runs)]
        values = np.array(list(map(np.concatenate, runs)))
        return values.mean(0), values.std(0, ddof=1)

    @cached_property
    def after_opening(self) -> "Trial":
        """A few prompts that share enough tokens for the paths that a system prompt takes."""
        lengths = LEAST_ATTENDED_APART + 4, LEAST_ATTENDED_APART + 6
        if self.model.interface.is_encoder or self.model.context < max(lengths):
            raise NotApplicable(f"{self.model.name} reads no long system prompt.")
        return Trial(self.model, self.modules, lengths, 2, LEAST_ATTENDED_APART)

    @cached_property
    def unpatched(self) -> Array:
        return self.plain(Plain.score, 2)[0]

    @cached_property
    def heads(self) -> dict[Node, Vector]:
        """Our graph says only how many heads a mixer has."""
        graph, found = self.model.graph, dict[Node, Vector]()
        for layer in range(graph.n_layers):
            vectors = self.modules.heads(layer, [one.n_units for one in graph.mixers_in(layer)])
            found |= dict(zip(graph.heads_in(layer), vectors, strict=True))
        return found

    @cached_property
    def middle(self) -> tuple[HookPoint, Vector, Tensor]:
        """The stream in the middle of the model, and orthonormal rows along which twins differ most there."""
        layer, batch = self.model.graph.n_layers // 2, self.batches[-1]
        stream = self.modules.stream(layer)
        clean, twin = (on_host(batch.read([stream], tokens)[stream]) for tokens in (batch.clean, batch.twin))
        rows = np.linalg.svd((clean - twin).reshape(-1, clean.shape[-1]), full_matrices=False)[2]
        return Signal.STREAM.at(layer), stream, torch.tensor(rows[: max(1, len(rows) // 2)], dtype=torch.float32)

    def outputs(self, nodes: Sequence[Node]) -> list[Vector]:
        mlps = self.model.graph.mlps
        return [one for node in nodes for one in (self.modules.mlp(node.layer) if node in mlps else [self.heads[node]])]


def on_host(tensor: Tensor) -> Array:
    return np.asarray(tensor.cpu().double().numpy())
