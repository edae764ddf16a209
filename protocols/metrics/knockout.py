"""Attention knockout

The claim's heads cannot attend from `--query` to any token of `--key`: those scores are minus infinity before the
softmax. Without `--key`, each role is blocked from its `position` to what it `attends_to`. The value is the share of
the gap that is lost. The same heads are also blocked from each other key in turn, and the claim does not pass if one of
those loses as much. The other keys are the prompts' labels, the unlabelled tokens and the query itself, but for those
that share a token with the claimed key.

Establishes: that the behaviour needs these heads to read these tokens from there.

Does not establish: what they read there, or that a small value means an idle path: other heads may stand in. The
blocked attention goes to the remaining tokens, which can do harm by itself.

Source: Geva et al. 2023.
"""

from collections.abc import Iterator
from functools import cache

from circuit_assay import Estimate, Experiment, Measurement, Null, Table, above, main, metric, shown_as
from circuit_assay.unstable import TIE, blocking


@shown_as("share of the gap lost to the block", figures="figures.knockout:by_key")
@metric("knockout", "K1", headline="lost", passes=above(0.5), null=Null(prompts=32), levels=("heads",), cost=1)
def measure(experiment: Experiment, key: blocking.Key = None, query: blocking.Query = None) -> Measurement:
    blocks = blocking.claimed_blocks(experiment, query, key)
    lost, words = blocking.lost(experiment, blocks), blocking.in_words(blocks)

    @cache
    def tried() -> tuple[dict[str, Estimate], dict[str, str]]:
        rivals = blocking.with_other_keys(experiment, blocks)
        found = {name: blocking.lost(experiment, own) for name, own in rivals.items()}
        return found, blocking.refused({name: [own] for name, own in found.items()})

    def others() -> dict[str, Estimate]:
        found, refused = tried()
        return {name: own for name, own in found.items() if name not in refused}

    def strongest() -> str | None:
        return max(others(), key=lambda name: float(others()[name]), default=None)

    def no_pass() -> str | None:
        if (name := strongest()) and float(others()[name]) >= float(lost) - TIE:
            return f"blocking the same heads from {name} loses as much ({others()[name]:z.0%})"
        return None

    def reading() -> str:
        rival = f" The strongest other key, {name}, loses {others()[name]:z.0%}." if (name := strongest()) else ""
        return f"Blocking the heads' attention {words} loses {lost:z.0%} of the gap.{rival}"

    def warnings() -> Iterator[str]:
        yield from blocking.doubts(experiment, (route for block in blocks for route in block.routes))
        yield from tried()[1].values()
        tested = {head for block in blocks for head in block.heads}
        if untested := [str(unit) for unit in experiment.units if unit not in tested]:
            yield f"These heads are not blocked, since their roles have no `attends_to`: {', '.join(untested)}."
        if not others():
            yield "The query sees no other key, so nothing shows that this one is special. Label more positions."
        if not any(map(float, blocking.attention_paid(experiment, blocks).values())):
            yield "The heads pay the key no attention at all, as when it lies beyond their sliding window."

    by_role = Table("role", effect=lambda: {block.role: blocking.lost(experiment, [block]) for block in blocks})
    return Measurement(
        lost,
        {"blocked": words, "gap": experiment.gap},
        reading,
        warnings=lambda: list(warnings()),
        tables=[
            Table("other_key", effect=others),
            *[by_role] * (len(blocks) > 1),
            Table("head", attention=lambda: blocking.attention_paid(experiment, blocks)),
        ],
        no_pass=no_pass,
        positions="declared",
    )


if __name__ == "__main__":
    main(measure)
