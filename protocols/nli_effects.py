"""Input-level causal effects in natural-logic inference

A context is upward or downward monotone, and a word pair is narrower, broader or unrelated. Only (up, narrower) and
(down, broader) are entailed. The context, and then the word pair, is changed so that the right label changes, and so
that it stays. An effect is the share of answers that flip, since flips in both directions cancel in a signed mean. Each
flip is put down to one of two steps: from the base to a bridge with new wording and the old monotonicity or relation
(surface), or from the bridge to the new input (mediated). The model is an NLI classifier or a prompted causal model.
It gets 100 base inputs, unless --n-prompts says otherwise.

Establishes: whether the model's answers follow monotonicity and word relations, or the wording around them.

Does not establish: anything about circuits, or that a flip goes to the right answer; see the accuracy.

Source: Rozanova et al. 2023, arXiv 2305.08572; Stolfo et al. 2023. The built-in items are model-written.
"""

from circuit_assay import main
from circuit_assay.protocols.studies.nli_effects.study import entries
from circuit_assay.unstable import Study

PROTOCOL = Study("nli_effects", __doc__, entries, model="facebook/bart-large-mnli")

if __name__ == "__main__":
    main(PROTOCOL)
