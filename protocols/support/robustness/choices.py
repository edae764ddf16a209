"""Lists the choices of score, ablation and set-up, and describes the claim's N and F under each."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

from circuit_assay import Estimate, Experiment, NotApplicable
from circuit_assay.common.experiment.encoders import encoder_for
from circuit_assay.common.experiment.found_on import apart_from
from circuit_assay.common.experiment.inputs import PromptSpec, read_controls
from circuit_assay.common.experiment.setup import set_up_beside
from circuit_assay.common.interventions import Donor
from circuit_assay.common.prompts.encoding import Encoder
from circuit_assay.common.prompts.noise import noised
from circuit_assay.common.prompts.pairs import Example
from circuit_assay.common.prompts.scores import Scoring
from circuit_assay.common.prompts.shuffling import Shuffling
from circuit_assay.common.settings import Settings
from circuit_assay.unstable import InputError, Score, prepare

KINDS = ("twin", "mean", "resample")
_BUILT_IN = ("positions", "bos", "shuffle", "noise")


class Choice(NamedTuple):
    """Its name in a result is its parts, joined by commas."""

    score: str
    ablation: str
    set_up: str = ""  # what else differs from the default, such as "swapped twins"

    @classmethod
    def of(cls, name: str) -> Self:
        return cls(*name.split(", ", 2))

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


def check_variants(names: Sequence[str], settings: Settings, _: Collection[str]) -> None:
    asked = [name.casefold() for name in names]
    if "bos" in asked and settings.chat:
        raise ValueError("with --chat, the model's template decides on BOS. Leave bos out.")
    for name in (name for name in names if name.casefold() not in _BUILT_IN):
        if "." not in name:
            raise ValueError(f"'{name}' is no choice. Give {', '.join(_BUILT_IN)}, or a file.")
        _read(name, settings)


def shares_by_choice(
    experiment: Experiment, ablation: str, asked: Sequence[str]
) -> tuple[dict[str, dict[str, Estimate]], dict[str, str]]:
    """Return N and F for each choice, and the names of the choices that are the default's for each."""
    found: dict[str, dict[str, Estimate]] = {"needed": {}, "enough": {}}
    # With no twins, the default's donor is the mean, and is called so.
    called = {} if experiment.prompts.has_twins else {"twin": "mean"}
    usual = ablation if ablation in KINDS else "twin"
    for set_up, varied, kinds in _set_ups(experiment, asked):
        by_score = varied.scored_by_each(_scores(varied))
        for kind in kinds:
            with suppress(NotApplicable):  # such as prompts that have no like ones to be resampled from
                shares = {
                    str(Choice(_name(one.engine.score), called.get(kind, kind), set_up)): _shares(
                        one, varied, kind, usual
                    )
                    for one in by_score
                }
                prepare(share for pair in shares.values() for share in pair)
                for name, pair in shares.items():
                    found["needed"][name], found["enough"][name] = pair
    score = _name(experiment.engine.score)
    return found, {
        "needed_as": str(Choice(score, called.get(ablation, ablation))),
        "enough_as": str(Choice(score, "resample")),
    }


def _shares(scored: Experiment, varied: Experiment, kind: str, usual: str) -> tuple[Estimate, Estimate]:
    """Ablations differ in strength: among two answers, half of all random donors have the prompt's own.

    So N is scaled by what the usual ablation of all units costs, as a multiple of what this one does.
    """

    def donor_for(kind: str) -> Donor | None:
        return None if kind == "twin" else varied.ablation(kind)  # type: ignore[return-value]

    sites, donor = scored.sites(), donor_for(kind)
    lost: Estimate = scored.noising(sites, donor)
    if kind != usual:
        lost = lost * scored.universe_effect(donor_for(usual)) / scored.universe_effect(donor)
    return lost, scored.faithfulness(scored.alone(sites, donor), donor)


def _name(score: Scoring) -> str:
    return str(score) if isinstance(score, Score) else "own"


def _scores(experiment: Experiment) -> list[Scoring]:
    try:
        has_wrong_answers = experiment.contrasted.engine.score != Score.MARGIN
        of_answers = [Score.LOGIT_DIFF, Score.PROB_DIFF] if has_wrong_answers else [Score.PROB]
        of_answers.append(Score.LOGPROB)
    except NotApplicable:
        of_answers = []
    return list(dict.fromkeys([experiment.engine.score, *of_answers, Score.KL]))


def _set_ups(experiment: Experiment, asked: Sequence[str]) -> Iterator[tuple[str, Experiment, Sequence[str]]]:
    """Other twins are tried only as the donors themselves."""
    kinds = KINDS if experiment.prompts.has_twins else ("twin", "resample")
    yield "", experiment, kinds
    examples, sampler = experiment.examples, experiment.sampler
    for kind in sampler.task.other_twins(examples[0].variables) if sampler else ():
        others = (sampler.build(example.variables, kind) for example in examples if sampler)
        if built := list(filter(None, others)):
            yield f"{kind} twins", _on(experiment, built), ["twin"]
    for name in dict.fromkeys(asked):
        if name.casefold() == "positions":
            yield *_at_other_positions(experiment), kinds
        elif name.casefold() == "bos":
            yield *_with_other_start(experiment), kinds
        elif name.casefold() == "shuffle":
            shuffling = Shuffling(examples, experiment.settings.seed, False, experiment.settings.variable)
            yield "shuffled twins", _on(experiment, shuffling.twinned()), ["twin"]
        elif name.casefold() == "noise":
            yield "noisy twins", _on(experiment, _with_noisy_twins(experiment)), ["twin"]
        else:
            yield f"the twins of {name}", _beside(experiment, _read(name, experiment.settings)), ["twin"]


def _on(experiment: Experiment, examples: Sequence[Example]) -> Experiment:
    return experiment.on_engine(experiment.engine.on(experiment.prompts.others(experiment.name, examples)))


def _at_other_positions(experiment: Experiment) -> tuple[str, Experiment]:
    if experiment.circuit.labels:
        return "all positions", experiment.with_circuit(experiment.circuit.everywhere())
    declared = experiment.circuit.as_declared()
    if not declared.labels or experiment.missing_labels(declared.labels):
        raise InputError("--vary positions needs a claim that declares positions, and prompts that have them.")
    return "declared positions", experiment.with_circuit(declared)


def _with_other_start(experiment: Experiment) -> tuple[str, Experiment]:
    assert experiment.spec
    bos = not experiment.prompts.encoder.bos_token
    encoder = encoder_for(experiment.model, replace(experiment.settings, bos=bos))
    return "BOS" if bos else "no BOS", _beside(experiment, experiment.spec, encoder)


def _with_noisy_twins(experiment: Experiment) -> list[Example]:
    """The noise goes on the tokens that the twins change, if there are twins."""
    settings = experiment.settings
    if not experiment.prompts.has_twins:
        return noised(experiment.examples, (), settings.noise, settings.seed)
    texts = experiment.noisy(settings.noise).source.texts
    return [
        replace(example, twin=texts[row]) for example, row in zip(experiment.examples, experiment.rows, strict=True)
    ]


def _read(name: str, settings: Settings) -> PromptSpec:
    (spec,) = read_controls([name], replace(settings, twins=None), every_column=True)
    return spec


def _beside(experiment: Experiment, spec: PromptSpec, encoder: Encoder | None = None) -> Experiment:
    other = apart_from(set_up_beside(experiment.engine, spec, experiment.settings, encoder), experiment.circuit)
    scored = other.scored_by(experiment.engine.score)
    return replace(experiment.on_engine(scored.engine), sampler=other.sampler).first(experiment.settings.n_prompts)
