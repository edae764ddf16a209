"""What every result about features says of its dictionaries."""

import math
from contextlib import suppress

from ..circuits.latent_levels import LatentLevel
from ..errors import NonFinite, NotApplicable
from ..experiment.experiment import Experiment
from ..stats.intervals import intervals
from ..units.latents import ERROR, Feature
from ..units.sites import Site
from .results import Dictionaries, DictionaryFit


def dictionaries_in(experiment: Experiment) -> Dictionaries | None:
    level = experiment.level
    if not (isinstance(level, LatentLevel) and level.kind is Feature):
        return None
    from ..engine.latent_readings import surveys

    loaded = experiment.engine.latents.dictionaries
    fits = {
        str(basis[0]): DictionaryFit(
            site=loaded[basis].site,
            n_features=loaded[basis].width,
            centred=loaded[basis].centred,
            mean_active=survey.mean_active,
            explained_variance=survey.explained_variance if math.isfinite(survey.explained_variance) else None,
        )
        for basis, survey in surveys(experiment.engine, Feature).items()
    }
    found = Dictionaries(errors="ablate" if level.ablates_errors else "keep", by_name=fits)
    with suppress(NotApplicable, NonFinite):
        share = experiment.noising(Site(basis._replace(number=ERROR)) for basis in loaded)
        found.error_share, (found.error_share_ci,) = float(share), intervals([share])
    return found
