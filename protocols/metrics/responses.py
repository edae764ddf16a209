"""Generated responses, with and without the claim

The model answers each prompt twice: as it is, and with the claim ablated or, with --strength, with its directions
added. With --key or --query, its heads' attention is blocked instead, as in `knockout`. The edit stays on for every new
token. A judge scores each text: --match or --judge. The value is the change in the judge's mean. With no judge there is
no value, and the texts are shown all the same. The prompts need no twins and no answers.

Establishes: that the edit changes this behaviour in whole responses, and more than random claims of the same shape do.
A random direction is ablated or added as strongly as does the claim's damage.

Does not establish: that the model is otherwise unharmed. Breaking a model also stops a behaviour, so read the texts.

Source: Turner et al. 2023; Arditi et al. 2024.
"""

from circuit_assay import Estimate, Experiment, Measurement, Null, main, metric, shown_as
from circuit_assay.protocols.support.behaviour import edits, judges, texts

NULL = Null(prompts=32, two_sided=True, is_like_claim=True)
NO_JUDGE = "The responses have no judge, so there is no value. Give --match REGEX or --judge."


@shown_as("change in the judge's mean", sections=texts.as_section)
@metric("responses", "V3", headline="judged_change", null=NULL, levels=edits.LEVELS, reads_prompts_only=True)
def measure(
    experiment: Experiment,
    max_new_tokens: texts.Length = 32,
    ablation: edits.Ablation = "zero",
    strength: edits.Strength = None,
    temperature: texts.Temperature = 0.0,
    match: judges.Match = None,
    judge: judges.JudgeName = None,
    key: edits.Key = None,
    query: edits.Query = None,
) -> Measurement:
    asking = texts.Asking.of(experiment, match, judge, max_new_tokens, temperature)
    edit = edits.Treatment(experiment, ablation) if strength is None else edits.Treatment(experiment, None, strength)
    if key or query:
        edit = edits.Blocking(experiment, None, query=query, key=key)
    patched = edit.responses(experiment, asking)
    details = {
        "changed": (changed := patched.changed),
        "logprob": patched.plain.log_probability,
        "patched_logprob": patched.log_probability,
        "repetition": patched.plain.repetition,
        "patched_repetition": patched.repetition,
        "damage": edit.known_damage,
    }
    if not asking.judge:
        return Measurement(
            Estimate.fixed(float("nan"), experiment.n_prompts),
            details,
            lambda: f"With the claim {edit}, {changed:.0%} of the responses change.",
            warnings=patched.signs_of_damage,
            tables=[patched.side_by_side(is_judged=False)],
            no_value=NO_JUDGE,
        )
    after, before = patched.judged, patched.plain.judged
    return Measurement(
        patched.judged_change,
        {"judged": before.mean, "patched_judged": after.mean, **details, **texts.about_judge(asking.judge)},
        lambda: f"With the claim {edit}, the judge's mean goes from {before.mean():z.2f} to {after.mean():z.2f}.",
        warnings=patched.signs_of_damage,
        tables=[patched.side_by_side(True, lambda: edit.first_control(experiment.first(NULL.prompts), asking))],
        controls=edit.of_controls(experiment, asking, lambda one: one.responses(experiment, asking).judged_change),
    )


if __name__ == "__main__":
    main(measure)
