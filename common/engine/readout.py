"""From logits to each prompt's score. Whole answers are scored, however many tokens they have."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from jaxtyping import Float
from torch import Tensor, nn

from common.models.products import through
from common.prompts.pairs import Example, Score, Tokens

_LOGITS_AT_ONCE = 2**24


def continuations(example: Example) -> list[Tokens]:
    """The fewest continuations of a prompt that pass through every token of every answer."""
    starts = {answer[:-1] for answer in example.answers + example.wrong_answers}
    return sorted(starts - {start[:cut] for start in starts for cut in range(len(start))})


class Readout:
    """Takes values at the batch's scored tokens, in order."""

    def __init__(self, examples: Sequence[Example], score: Score, device: torch.device) -> None:
        self._score = score
        n_answers = max(len(example.answers + example.wrong_answers) for example in examples)
        longest = max(len(answer) for example in examples for answer in example.answers + example.wrong_answers)
        no_token = (0, 0, 0)
        table, signs, offset = [], [], 0
        for example in examples:
            tails = continuations(example)
            starts = list(accumulate((len(tail) + 1 for tail in tails), initial=offset))
            offset = starts[-1]
            row_start = {tail[:cut]: starts[row] for row, tail in enumerate(tails) for cut in range(len(tail) + 1)}
            answers = [
                [(row_start[answer[:-1]] + step, token, 1) for step, token in enumerate(answer)]
                for answer in example.answers + example.wrong_answers
            ]
            absent = n_answers - len(answers)
            table.append([answer + [no_token] * (longest - len(answer)) for answer in answers + [[]] * absent])
            signs.append([1] * len(example.answers) + [-1] * len(example.wrong_answers) + [0] * absent)
        self._reads, self._tokens, self._real = torch.tensor(table, device=device).unbind(-1)
        self._signs = torch.tensor(signs, device=device)
        # With one token per answer, the softmax's denominator cancels from a difference of logs.
        self._needs_softmax = score != Score.LOGIT_DIFF or longest > 1

    def from_logits(self, logits: Float[Tensor, "*runs scored vocabulary"]) -> Float[Tensor, "*runs prompts"]:
        logits = widened(logits)
        log_probs = logits[..., self._reads, self._tokens] - logits.logsumexp(-1)[..., self._reads]
        return self._contrast((log_probs * self._real).sum(-1))

    def from_hidden(self, hidden: Float[Tensor, "runs scored d"], unembed: nn.Linear) -> Float[Tensor, "runs prompts"]:
        if self._needs_softmax:
            at_once = max(1, _LOGITS_AT_ONCE // (hidden.shape[1] * len(unembed.weight)))
            return torch.cat([self.from_logits(through(unembed, part)) for part in hidden.split(at_once)])
        tokens = self._tokens[..., 0]
        logits = torch.einsum("rpd,pad->rpa", widened(hidden), widened(unembed.weight[tokens]))
        return self._contrast(logits if unembed.bias is None else logits + unembed.bias[tokens])

    def _contrast(self, log_probs: Float[Tensor, "*runs prompts answers"]) -> Float[Tensor, "*runs prompts"]:
        right, wrong = (log_probs.masked_fill(self._signs != sign, -torch.inf).logsumexp(-1) for sign in (1, -1))
        if self._score == Score.LOG_PROB:
            return right
        return right - wrong if self._score == Score.LOGIT_DIFF else right.exp() - wrong.exp()


def widened(tensor: Tensor) -> Tensor:
    """Sums in half precision would lose the small differences that metrics look at."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
