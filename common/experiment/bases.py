"""Sets an experiment up for a claim of neurons or features: its bases, and how well its dictionaries fit."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from ..circuits.circuit import Circuit
from ..circuits.dictionaries import check_sources
from ..circuits.latent_levels import Extent, LatentLevel
from ..errors import InputError
from ..memo import remembered
from ..models.hub import may_be_same_model
from ..units.latents import ERROR, Feature, Latent
from .experiment import Experiment
from .inputs import dictionary_sources

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..models.bases import Dictionary

LEAST_EXPLAINED = 0.5


def with_bases(experiment: Experiment, level: LatentLevel, circuit: Circuit) -> Experiment:
    from ..engine.latent_readings import surveys
    from ..models.dictionaries import dictionaries_of

    engine, errors = experiment.engine, None
    if level.kind is Feature:
        if not (sources := dictionary_sources(experiment.settings, circuit)):
            raise InputError(
                "Features need a dictionary. Give --dictionary NAME=FOLDER, or `dictionaries:` in the file."
            )
        check_sources(sources)
        experiment.reporter.stage("Loading the dictionaries")
        if (loaded := dictionaries_of(experiment.model, sources)) != engine.latents.dictionaries:
            engine = _with_dictionaries(engine, tuple(loaded.items()))
        claims_errors = any(latent.number == ERROR for latent in circuit.latents)
        errors = experiment.settings.errors or circuit.errors or ("ablate" if claims_errors else "keep")
    bases = engine.latents.bases(level.kind)
    level = replace(
        level,
        extents={name: Extent(basis.layer, basis.width, basis.writes) for name, basis in bases.items()},
        activity=lambda: {name: survey.activity for name, survey in surveys(engine, level.kind).items()},
        ablates_errors=errors == "ablate",
    )
    level.check(circuit)
    return replace(experiment, engine=engine, level=level)


def dictionary_caveats(experiment: Experiment) -> Iterator[str]:
    """A dictionary for another model or site gives plausible nonsense."""
    from ..engine.latent_readings import surveys

    dictionaries: Mapping[Latent, Dictionary] = experiment.engine.latents.dictionaries
    model = experiment.model.name
    if any(example.clean.tokens[0] != example.twin.tokens[0] for example in experiment.engine.examples):
        yield (
            "Some prompts differ from their twins in the first token, which zero and mean ablation of features leave "
            "alone. Give --bos to have that word ablated too."
        )
    for basis, survey in surveys(experiment.engine, Feature).items():
        name, own = basis[0], dictionaries[basis].model
        if own and not may_be_same_model(own, model):
            yield f"The dictionary {name} was trained on {own}, and this model is {model}."
        if not survey.explained_variance >= LEAST_EXPLAINED:
            yield (
                f"The dictionary {name} explains {max(survey.explained_variance, 0):.0%} of the variance at "
                f"{dictionaries[basis].site} on these prompts, so its features may mean nothing here. Check that it "
                "is for this model and site."
            )


@remembered
def _with_dictionaries(engine: "Engine", dictionaries: tuple[tuple[Latent, "Dictionary"], ...]) -> "Engine":
    return engine.on(engine.prompts, dict(dictionaries))
