"""The level `features`: which dictionaries a claim means, and how well they fit the model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self, cast

from ..caveat import Caveat, coded
from ..circuits.circuit import Circuit
from ..circuits.dictionaries import check_sources, sources_of
from ..errors import InputError, unknown
from ..models.hub import may_be_same_model
from ..settings import Settings
from ..units.latents import ERROR, Feature, Latent
from .latents import LatentLevel

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..models.latents.bases import Basis, Dictionary

LEAST_EXPLAINED = 0.5


def dictionary_sources(settings: Settings, circuit: Circuit | None) -> dict[str, str]:
    """The flag overrides the circuit's file, name by name."""
    flagged = sources_of((entry.partition("=")[::2] for entry in settings.dictionary), "--dictionary")
    return dict((circuit.dictionaries if circuit else ()) + flagged)


class FeatureLevel(LatentLevel):
    """The features of sparse autoencoders or transcoders. Their errors keep running, unless they are made units."""

    kind = Feature

    @property
    def dictionaries(self) -> Mapping[Latent, "Dictionary"]:
        return cast(Mapping[Latent, "Dictionary"], self.bases)

    @property
    def errors(self) -> Literal["keep", "ablate"]:
        return "ablate" if self.ablates_errors else "keep"

    def check_flags(self, settings: Settings, circuit: Circuit | None) -> None:
        check_sources(dictionary_sources(settings, circuit))

    def find_bases(self, engine: "Engine", circuit: Circuit, settings: Settings) -> Mapping[Latent, "Basis"]:
        from ..models.latents.dictionaries import dictionaries_of

        if not (sources := dictionary_sources(settings, circuit)):
            raise InputError(
                "Features need a dictionary. Give --dictionary NAME=FOLDER, or `dictionaries:` in the file."
            )
        check_sources(sources)
        engine.reporter.stage("Loading the dictionaries")
        return dictionaries_of(engine.model, sources)

    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        claims_errors = any(latent.number == ERROR for latent in circuit.latents)
        errors = settings.errors or circuit.errors or ("ablate" if claims_errors else "keep")
        level, engine, _ = LatentLevel.set_up(
            replace(self, ablates_errors=errors == "ablate"), engine, circuit, settings
        )
        return level, engine, list(coded("dictionary", level.doubts(engine)))

    def doubts(self, engine: "Engine") -> Iterator[str]:
        """A dictionary for another model or site gives plausible nonsense."""
        from ..engine.readings.latents import surveys

        dictionaries, model, found = self.dictionaries, engine.model.name, surveys(engine, Feature)
        has_transcoder = any(self._source(basis) != basis.owner for basis in dictionaries)
        if has_transcoder and any(example.clean.tokens[0] != example.twin.tokens[0] for example in engine.examples):
            yield (
                "Some prompts differ from their twins in the first token. A transcoder has no features there, so only "
                "its errors carry that difference. Give --bos."
            )
        for name in dict.fromkeys(map(self._source, dictionaries)):
            layers = [basis for basis in dictionaries if self._source(basis) == name]
            if (own := dictionaries[layers[0]].model) and not may_be_same_model(own, model):
                yield f"The dictionary {name} was trained on {own}, and this model is {model}."
            fits = ((dictionaries[basis].site, found[basis].explained_variance) for basis in layers)
            if poor := [(site, f"{max(fit, 0):.0%}") for site, fit in fits if not fit >= LEAST_EXPLAINED]:
                others = "".join(f", {share} at {site}" for site, share in poor[1:4])
                others += f" and under half at {len(poor) - 4} more layers" if len(poor) > 4 else ""
                yield (
                    f"The dictionary {name} explains {poor[0][1]} of the variance at {poor[0][0]}{others} on these "
                    "prompts, so its features may mean nothing here. Check that it is for this model and site."
                )

    def _source(self, basis: Latent) -> str:
        """Return the name that the user gave, which all layers of a transcoder share."""
        from ..models.latents.transcoders import Transcoder

        return str(basis.owner.rpartition(".")[0] if isinstance(self.bases[basis], Transcoder) else basis.owner)

    def _why_absent(self, unit: Latent) -> str:
        for name in (unit.owner, unit.owner.rpartition(".")[0]):
            if layers := [basis.owner for basis in self.bases if self._source(basis) == name != basis.owner]:
                return f"{unit}: {name} has a dictionary for each layer. Name one of {layers[0]} to {layers[-1]}."
        missing = unknown("dictionary", unit.owner, (basis.owner for basis in self.bases))
        return f"{unit}: {missing} Or give --dictionary {unit.owner}=FOLDER."
