"""From logits to each prompt's score. Whole answers are scored, however many tokens they have."""

from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..errors import InputError, NotApplicable
from ..models.compute.products import upcast
from ..models.compute.unembedding import Unembedding
from ..models.model import Model
from ..prompts.pairs import Score, Tokens
from ..prompts.scores import ANSWER_LOGITS, OwnScore, Scoring
from ..units.images import is_of_image
from .batch import Batch
from .records import Record

_AT_ONE_TOKEN = (Score.KL, Score.AGREEMENT)
_OF_PROBABILITIES = (Score.LOGIT_DIFF, Score.PROB_DIFF, Score.PROB, Score.LOGPROB, Score.LOSS)
_LOGITS_AT_ONCE = 2**24
_NO_GRADIENT = "This needs the score's gradient. Write the score in torch operations that have one."


class Readout:
    """Reads each prompt's score from the model's output at a batch's scored tokens."""

    def __init__(self, model: Model, batch: Batch, prompts: Batch, score: Scoring, clean: Record | None) -> None:
        """`batch` is that of the run to score, and `prompts` the prompts' own. KL is measured from the `clean` run."""
        self._model, self._score, examples = model, score, [batch.examples[index] for index in batch.indices]
        self._rows = score.rows(examples) if isinstance(score, OwnScore) else []
        self._reads_answers = score.wants_answer_logits if isinstance(score, OwnScore) else score not in _AT_ONE_TOKEN
        places, self._tokens, self._real = self._table(batch, prompts).unbind(-1)
        self.places, self._reads = places.unique(return_inverse=True)  # all that the score looks at
        self._picked = torch.searchsorted(batch.scored.places, self.places)
        n_answers, of_texts = self._tokens.shape[1], score == Score.LOSS or not self._reads_answers
        signs = [[1] if of_texts else [1] * len(e.answers) + [-1] * len(e.wrong_answers) for e in examples]
        self._signs = batch.tensor(np.array([own + [0] * (n_answers - len(own)) for own in signs]))
        every = ([] if of_texts else example.answers + example.wrong_answers for example in examples)
        self._beginnings = batch.tensor(np.array([_beginnings(own, n_answers) for own in every]))
        self._overlap = bool((self._beginnings >= 0).any())
        if clean:
            rows = torch.searchsorted(clean.batch.scored.places, self._table(clean.batch, prompts)[:, 0, :, 0].clone())
            self._clean = upcast(model.logits_from(clean.output[rows])).log_softmax(-1)
        # With one token per answer, the softmax's denominator cancels from a difference of logs.
        self._needs_softmax = score != Score.LOGIT_DIFF or self._tokens.shape[2] > 1
        self._distinct, self._columns = self._tokens.unique(return_inverse=True)

    def _table(self, batch: Batch, prompts: Batch) -> Int[Tensor, "prompts answers steps 3"]:
        """For each token of each answer, give the place that predicts it, its id, and 1. Padding has 0 there."""
        in_run = prompts.counterparts(batch, None).tolist() if self._score == Score.LOSS else []
        table = []
        for index in batch.indices:
            example = batch.examples[index]
            answers = (example.answers + example.wrong_answers if self._reads_answers else ()) or ((0,),)
            steps = [[*zip(batch.answer_places(index, one), one, repeat(1), strict=False)] for one in answers]
            if self._score == Score.LOSS:
                if any(map(is_of_image, example.clean.tokens)):
                    raise NotApplicable("An image's tokens are not predicted, so they have no loss. Use --score kl.")
                # A twin is scored on the prompt's tokens, as it is on the prompt's answer.
                first = prompts.answer_places(index, answers[0]).start - len(example.clean.tokens) + 1
                of_prompt = [(in_run[first + n], token, 1) for n, token in enumerate(example.clean.tokens[1:])]
                steps = [of_prompt + (steps[0] if example.answers else [])]
                if not steps[0]:
                    raise InputError(f"{example.where} is one token, so it has no loss. Lengthen it, or give --bos.")
            table.append(steps)
        n_answers, longest = max(map(len, table)), max(len(steps) for own in table for steps in own)
        padded = [
            [steps + [(own[0][0][0], 0, 0)] * (longest - len(steps)) for steps in own + [[]] * (n_answers - len(own))]
            for own in table
        ]
        return torch.tensor(padded, device=batch.device)

    def __call__(self, outputs: Float[Tensor, "runs scored width"]) -> Float[Tensor, "runs prompts"]:
        model, picked = self._model, outputs[:, self._picked]
        return self.from_hidden(picked, model.unembed) if model.has_plain_logits else self._from_logits(picked)

    def from_hidden(
        self, hidden: Float[Tensor, "runs places d"], unembed: Unembedding
    ) -> Float[Tensor, "runs prompts"]:
        """Score the final norm's output at `places`."""
        if self._score not in _OF_PROBABILITIES:
            at_once = max(1, _LOGITS_AT_ONCE // (hidden.shape[1] * len(unembed.weight)))
            return torch.cat([self._from_logits(unembed(part)) for part in hidden.split(at_once)])
        own = unembed.of_tokens(hidden, self._distinct)[..., self._reads, self._columns]
        return self._of_answers(own - unembed.log_total(hidden)[..., self._reads] if self._needs_softmax else own)

    def _from_logits(self, logits: Float[Tensor, "runs places vocabulary"]) -> Float[Tensor, "runs prompts"]:
        logits, of_first = upcast(logits), self._reads[:, 0]
        if isinstance(self._score, OwnScore):
            lengths = self._real[:, 0].sum(1).tolist()
            return torch.stack([_own_scores(self._score, run[of_first], lengths, self._rows) for run in logits])
        if self._score in (Score.KL, Score.KL_ANSWER):
            # One run at a time, since tables for all would take fresh pages and miss the processor's cache.
            changes = (run[of_first].log_softmax(-1) - self._clean for run in logits)
            steps = torch.stack([torch.linalg.vecdot(self._clean_probabilities, change) for change in changes])
            return (steps * self._real[:, 0]).sum(-1)
        if self._score == Score.AGREEMENT:
            return (logits[:, of_first[:, 0]].argmax(-1) == self._clean[:, 0].argmax(-1)).to(logits.dtype)
        own = logits[..., self._reads, self._tokens]
        if self._score == Score.MARGIN:
            first, second = logits.topk(2).values[..., self._reads, :].unbind(-1)
            leads = (own - torch.where(own == first, second, first)).masked_fill(self._real == 0, torch.inf)
            return leads.amin(-1).masked_fill(self._signs != 1, -torch.inf).amax(-1)
        return self._of_answers(own - logits.logsumexp(-1)[..., self._reads])

    @cached_property
    def _clean_probabilities(self) -> Float[Tensor, "prompts steps vocabulary"]:
        return self._clean.exp()

    def _of_answers(self, steps: Float[Tensor, "*runs prompts answers steps"]) -> Float[Tensor, "*runs prompts"]:
        log_probs = (steps * self._real).sum(-1)
        if self._score == Score.LOSS:
            return log_probs[..., 0] / self._real[:, 0].sum(-1)
        return self._contrast(self._exclusive(log_probs) if self._overlap else log_probs)

    def _exclusive(self, log_probs: Float[Tensor, "*runs prompts answers"]) -> Float[Tensor, "*runs prompts answers"]:
        """A continuation counts once, for the longest answer that it matches: ' New' gives up ' New York'."""
        parents = self._beginnings.clamp(min=0).expand_as(log_probs)
        shares = (log_probs - log_probs.gather(-1, parents)).masked_fill(self._beginnings < 0, -torch.inf).exp()
        given_up = torch.zeros_like(shares).scatter_add(-1, parents, shares)
        return log_probs + torch.log1p(-given_up.clamp(max=1 - torch.finfo(shares.dtype).eps))

    def _contrast(self, log_probs: Float[Tensor, "*runs prompts answers"]) -> Float[Tensor, "*runs prompts"]:
        right = log_probs.masked_fill(self._signs != 1, -torch.inf).logsumexp(-1)
        if self._score in (Score.LOGPROB, Score.PROB):
            return right if self._score == Score.LOGPROB else right.exp()
        wrong = log_probs.masked_fill(self._signs != -1, -torch.inf).logsumexp(-1)
        return right - wrong if self._score == Score.LOGIT_DIFF else right.exp() - wrong.exp()


def _own_scores(
    score: OwnScore, steps: Float[Tensor, "prompts steps vocabulary"], lengths: list[int], rows: list[dict[str, Any]]
) -> Tensor:
    logits = steps[:, 0]
    # The function gets copies, since it may change what it is given.
    asked = {ANSWER_LOGITS: [own[:n].clone() for own, n in zip(steps, lengths, strict=True)]}
    try:
        scores = score.function(logits.clone(), list(map(dict, rows)), **(asked if score.wants_answer_logits else {}))
        if isinstance(scores, list | tuple):
            scores = torch.stack([torch.as_tensor(one, dtype=logits.dtype) for one in scores])
        scores = torch.as_tensor(scores).to(logits)
    except RuntimeError as error:
        if logits.requires_grad and "requires grad" in str(error):
            raise NotApplicable(_NO_GRADIENT) from error
        raise
    if scores.shape != (len(rows),):
        raise InputError(
            f"score gave the shape {tuple(scores.shape)} for {len(rows)} prompts. Return one number for each prompt."
        )
    if logits.isfinite().all() and not (finite := scores.isfinite()).all():
        first = int(finite.int().argmin())
        raise InputError(
            f"score gave {scores[first].item()} for the prompt {rows[first].get('clean')!r}, although the model's "
            "logits are finite. Return a finite number for every prompt."
        )
    if logits.requires_grad and not scores.requires_grad:
        raise NotApplicable(_NO_GRADIENT)
    return scores


def _beginnings(answers: Sequence[Tokens], n_answers: int) -> list[int]:
    """For each answer, return the longest other one that it begins with, or -1."""
    index = {answer: number for number, answer in enumerate(answers)}
    found = [next((index[a[:cut]] for cut in range(len(a) - 1, 0, -1) if a[:cut] in index), -1) for a in answers]
    return found + [-1] * (n_answers - len(answers))
