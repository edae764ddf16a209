"""Input-level causal effects in natural-logic inference

A context is upward or downward monotone, and a word pair is narrower, broader or unrelated. Only (up, narrower) and
(down, broader) are entailed. The context, and then the word pair, is changed so that the right label changes, and so
that it stays. An effect is the share of answers that flip, since flips in both directions cancel in a signed mean. Each
flip is put down to one of two steps: from the base to a bridge with new wording and the old monotonicity or relation
(surface), or from the bridge to the new input (mediated). The model is an NLI classifier or a prompted causal model.

Establishes: whether the model's answers follow monotonicity and word relations, or the wording around them.

Does not establish: anything about circuits, or that a flip goes to the right answer; see the accuracy.

Source: Rozanova et al. 2023, arXiv 2305.08572; Stolfo et al. 2023. The built-in items are model-written.
"""

from pathlib import Path
from typing import Annotated

from circuit_assay import Option, main
from circuit_assay.common.evaluation.metric import Study
from circuit_assay.common.evaluation.results import Report
from circuit_assay.common.nli.study import run_study
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings

CONTEXTS = Option("Your own contexts: a table with the columns context and monotonicity.")
WORD_PAIRS = Option("Your own word pairs: a table with the columns premise, hypothesis and relation.")


def study(
    settings: Settings,
    reporter: Reporter,
    contexts: Annotated[Path | None, CONTEXTS] = None,
    word_pairs: Annotated[Path | None, WORD_PAIRS] = None,
) -> Report:
    return run_study(settings, reporter, contexts, word_pairs)


PROTOCOL = Study("nli_effects", __doc__, study, model="facebook/bart-large-mnli")

if __name__ == "__main__":
    main(PROTOCOL)
