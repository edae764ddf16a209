"""Conditional average treatment effect

The treatment is ablating the circuit, and every prompt is seen both treated and untreated. The value is the mean effect
as a share of the gap. The strata are fixed beforehand: the template and the task's balanced variables, or each variable
of your prompts that has few values. A stratum's effect is a share of that stratum's own gap, so
that all heads together have 100% in each.

Establishes: the circuit's average effect, and whether it holds in every stratum.

Does not establish: that the effect is specific to this task, or holds on other templates.

Source: Rubin 1974.
"""

import numpy as np

from circuit_assay import Experiment, Measurement, Table, above, main, metric, shown_as

MOST_VALUES = 12


def _strata(experiment: Experiment) -> dict[str, list[str]]:
    examples, sampler = experiment.examples, experiment.sampler
    names = sampler.task.strata if sampler else sorted({name for example in examples for name in example.variables})
    variables = {name: [example.variables.get(name, "") for example in examples] for name in names}
    few = {name: values for name, values in variables.items() if len(set(values)) <= MOST_VALUES}
    return few | {"template": [example.template or "" for example in examples]}


@shown_as("share of the gap lost", figures="figures.strata:spread")
@metric("cate", "A03.1", passes=above(0.5), cost=0.4)
def measure(experiment: Experiment) -> Measurement:
    effect = experiment.noising(experiment.sites())
    members = {
        f"{name}={value}": np.array(values) == value
        for name, values in _strata(experiment).items()
        for value in sorted(set(values) - {""})
    }
    gaps = {name: (experiment.clean - experiment.twin).per_prompt.mean(where) for name, where in members.items()}
    strata = {
        name: effect.per_prompt.mean(where) / gaps[name].as_divisor("The stratum's gap cannot be told from 0.")
        for name, where in members.items()
    }

    def reading() -> str:
        shares = [float(share) for name, share in strata.items() if gaps[name].differs_from_zero]
        spread = f"; strata range from {min(shares):z.0%} to {max(shares):z.0%} of their own gaps" if shares else ""
        return f"Ablating the circuit costs {effect:z.0%} of the gap{spread}."

    sizes = {name: gap.n for name, gap in gaps.items()}
    tables = [
        Table("stratum", effect=strata, gap=gaps, prompts=sizes),
        Table("prompt", effect=lambda: dict(sorted(zip(experiment.numbers, effect.terms.tolist(), strict=True)))),
    ]
    return Measurement(effect, tables=tables, reading=reading)


if __name__ == "__main__":
    main(measure)
