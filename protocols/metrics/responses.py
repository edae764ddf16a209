"""Generated responses, with and without the claim

The model answers each prompt twice: as it is, and with the claim ablated or, with --strength, with its directions
added. The edit stays on for every new token. A judge scores each text: --match, or judge(text, row) in Python. The
value is the change in the judge's mean. With no judge there is no value, and the texts are shown all the same. The
prompts need no twins and no answers.

Establishes: that the edit changes this behaviour in whole responses, and more than random claims of the same shape do.

Does not establish: that the model is otherwise unharmed. Breaking a model also stops a behaviour, so read the texts.

Source: Turner et al. 2023; Arditi et al. 2024.
"""

from typing import Annotated, Literal

from circuit_assay import Estimate, Experiment, Fill, Measurement, Null, Option, main, metric, shown_as
from circuit_assay.protocols.support import responses as texts

LENGTH = Option("The most tokens that a response may have.", within=(1, 4096))
ABLATION = Option("What stands in for a unit's value. twin serves only positions within the prompt.")
STRENGTH = Option(
    "Add this multiple of the claim's directions, and ablate nothing.",
    check=texts.check_steers_alone,
    fits=texts.fits_directions,
)
TEMPERATURE = Option("Sample at this temperature, with the same seed for both responses. 0 is greedy.", within=(0, 100))
MATCH = Option(
    "The judge: 1 if this regular expression is found in a response, and otherwise 0.", check=texts.check_pattern
)
NO_JUDGE = "The responses have no judge, so there is no value. Give --match REGEX, or judge(text, row) in Python."


@shown_as("change in the judge's mean", sections=texts.as_section)
@metric(
    "responses",
    "V3",
    headline="judged_change",
    null=Null(prompts=32, two_sided=True),
    levels=("heads", "nodes", "neurons", "features", "directions"),
    reads_prompts_only=True,
)
def measure(
    experiment: Experiment,
    max_new_tokens: Annotated[int, LENGTH] = 32,
    ablation: Annotated[Literal["zero", "mean", "twin"], ABLATION] = "zero",
    strength: Annotated[float | None, STRENGTH] = None,
    temperature: Annotated[float, TEMPERATURE] = 0.0,
    match: Annotated[str | None, MATCH] = None,
    judge: texts.Judge | None = None,
) -> Measurement:
    judge, clean, sites = texts.judge_of(match, judge), experiment.clean, experiment.sites()
    if strength is None:
        # A new token has no position that all prompts share, so the mean is over all tokens.
        edited = clean.patch(sites, Fill.POOLED if ablation == "mean" else experiment.ablation(ablation))
        edit = f"With the claim ablated ({ablation})"
    else:
        edited, edit = clean.add(sites, strength), f"With {strength:g} times the claim's directions added"
    patched, plain = (texts.Responses(experiment, run, max_new_tokens, temperature) for run in (edited, clean))
    changed = patched.differs_from(plain).rate()
    details = {
        "changed": changed,
        "logprob": plain.log_probability,
        "patched_logprob": patched.log_probability,
        "repetition": plain.repetition,
        "patched_repetition": patched.repetition,
    }
    if judge is None:
        return Measurement(
            Estimate.fixed(float("nan"), experiment.n_prompts),
            details,
            lambda: f"{edit}, {changed:.0%} of the responses change.",
            warnings=lambda: texts.signs_of_damage(plain, patched),
            tables=[texts.side_by_side(experiment, plain, patched)],
            no_value=NO_JUDGE,
        )
    before, after = plain.judged(judge), patched.judged(judge)
    return Measurement(
        texts.paired_change(before, after),
        {"judged": before.mean, "patched_judged": after.mean, **details},
        lambda: f"{edit}, the judge's mean goes from {before.mean():z.2f} to {after.mean():z.2f}.",
        warnings=lambda: texts.signs_of_damage(plain, patched),
        tables=[texts.side_by_side(experiment, plain, patched, judgements=before, patched_judgements=after)],
    )


if __name__ == "__main__":
    main(measure)
