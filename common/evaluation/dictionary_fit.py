"""What every result about features says of its dictionaries."""

import math
from contextlib import suppress

from ..errors import NonFinite, NotApplicable
from ..experiment.experiment import Experiment
from ..stats.intervals import intervals
from ..units.latents import Feature
from ..units.sites import Site
from .results import Dictionaries, DictionaryFit


def dictionaries_in(experiment: Experiment) -> Dictionaries | None:
    if not (loaded := experiment.level.dictionaries):
        return None
    from ..engine.readings.latents import surveys

    fits = {
        basis.owner: DictionaryFit(
            site=loaded[basis].site,
            n_features=loaded[basis].width,
            centred=loaded[basis].centred,
            mean_active=survey.mean_active,
            explained_variance=survey.explained_variance if math.isfinite(survey.explained_variance) else None,
        )
        for basis, survey in surveys(experiment.engine, Feature).items()
    }
    found = Dictionaries(errors=experiment.level.errors, by_name=fits)
    with suppress(NotApplicable, NonFinite):
        share = experiment.noising(Site(basis.error) for basis in loaded)
        found.error_share, (found.error_share_ci,) = float(share), intervals([share])
    return found
