"""Scaling the claim's features

The claim's features are set to --multiplier times their unpatched values, and the rest of the model runs as it is. The
value is the change in the score. On an attribution graph's own prompt, each feature is scaled only at its pinned token,
and the score is the graph's top logit against the rest, unless --answer and --wrong-answer say otherwise.

Establishes: that these features move the real model's answer, and further than others that fire as strongly.

Does not establish: that they do so by the graph's links, or on any prompt that was not tested.

Source: Ameisen et al. 2025.
"""

from typing import Annotated

from circuit_assay import Effect, Experiment, Measurement, Null, Option, Site, Table, main, metric, shown_as
from circuit_assay.unstable import supernodes

MULTIPLIER = Option("The features are set to so many times their unpatched values.", within=(-1000, 1000))
ANSWER = Option(
    "On a graph's own prompt, the token to score. [default: its top logit]", fits=supernodes.check_own_prompt
)
WRONG_ANSWER = Option(
    "The token that it is set against. [default: all others together]", fits=supernodes.check_own_prompt
)


@shown_as("change in the score", rows="change in the score")
@metric(
    "feature_scaling",
    "G1",
    headline="score_change",
    null=Null(two_sided=True),
    levels=("neurons", "features"),
    takes_graph_prompt=True,
)
def measure(
    experiment: Experiment,
    multiplier: Annotated[float, MULTIPLIER] = 0.0,
    freeze_attention: Annotated[bool, supernodes.FREEZE] = False,
    answer: Annotated[str | None, ANSWER] = None,
    wrong_answer: Annotated[str | None, WRONG_ANSWER] = None,
) -> Measurement:
    experiment, about = supernodes.with_answers(experiment, answer, wrong_answer)
    clean, sites = experiment.clean, experiment.sites()

    def change(own: list[Site]) -> Effect:
        return supernodes.scaling_effect(experiment, own, multiplier, freeze_attention)

    value, before = change(sites), clean.score.mean()
    against = repr(about["wrong_answer"]) if about.get("wrong_answer") else "the rest"
    score = f"the lead of {about['answer']!r} over {against}" if about else "the score"
    return Measurement(
        value,
        {"unpatched_score": before, "scaled_score": before + value, **about},
        lambda: (
            f"At {multiplier:g} times their values, with attention {'frozen' if freeze_attention else 'free'}, the "
            f"features take {score} from {before:z.2f} to {before + value:z.2f}."
        ),
        tables=[
            Table(
                "role", score_change=lambda: {k: change(own) for k, own in supernodes.sites_by_role(experiment).items()}
            )
        ],
        positions="declared" if any(site.at for site in sites) else "all",
    )


if __name__ == "__main__":
    main(measure)
