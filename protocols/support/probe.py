"""Fits probes on one half of the rows and tries them on the other, in which it also erases the variable."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from circuit_assay import Effect, Estimate, Experiment, Fill, NotApplicable, Site, across
from circuit_assay.common.interventions import Given
from circuit_assay.common.levels.directions import widths_at
from circuit_assay.common.methods.sides import variable_of
from circuit_assay.common.prompts.order import digest_of
from circuit_assay.common.prompts.pairs import START, Example
from circuit_assay.common.stats.estimates import Sample
from circuit_assay.common.stats.probes import Eraser, Erasers, cross_validated, fitted_probe
from circuit_assay.common.units.directions import SiteName
from circuit_assay.common.units.sites import label_name
from circuit_assay.unstable import Array, Direction, Run

NO_VARIABLE = "A probe needs a variable with two values or more. Give --variable, and a column of that name."
READABLE = 0.3  # of the way from chance to 1, which is an accuracy of 0.65 for two classes
USED = 0.05  # of the gap

_LEAST_ROWS = 5  # of each class in each half
_MOST_TOKENS = 16_384  # from which the covariance is estimated


class Probing:
    """One variable at one site."""

    def __init__(self, experiment: Experiment) -> None:
        variable = variable_of(experiment)
        self.classes = sorted({example.value_of(variable) for example in experiment.examples}) if variable else []
        if not variable or len(self.classes) < 2:
            raise NotApplicable(NO_VARIABLE)
        experiment.engine.require_twins()
        self.variable, (site, self._at) = variable, _place_of(experiment)
        self.fit, self.test = (half.distinct for half in experiment.halves())
        for half in (self.fit, self.test):
            counts = Counter(self._labels(half).tolist())
            if counts[rarest := min(self.classes, key=counts.__getitem__)] < _LEAST_ROWS:
                raise NotApplicable(
                    f"Half of the rows have only {counts[rarest]} with {variable} {rarest}, and a probe needs "
                    f"{_LEAST_ROWS} in each half. Add rows."
                )
        self.by_layer: dict[int, Estimate] = {}
        layers = list(widths_at(experiment.engine, site))
        self.site = site.at(self._best_layer(site, layers) if layers[1:] else layers[0])
        self._whole = Direction.whole(self.site.point(self.site.layer or 0))

    def _best_layer(self, site: SiteName, layers: Sequence[int]) -> int:
        from circuit_assay.common.engine.readings.directions import averaged

        self.fit.engine.admit(wholes := [Direction.whole(site.point(layer)) for layer in layers])
        sites, labels = [(whole, (self._at,)) for whole in wholes], self._labels(self.fit)
        fit, test = ([own[:, 0] for own in averaged(half.engine, half.rows, sites)] for half in (self.fit, self.test))
        self.by_layer = {layer: self._held_out(*own) for layer, *own in zip(layers, fit, test, strict=True)}
        return layers[int(np.argmax([np.mean(cross_validated(own, labels) == labels) for own in fit]))]

    # Reading

    def accuracy(self) -> Estimate:
        return self._held_out(_pooled(self._fit_tokens), _pooled(self._test_tokens))

    def accuracy_on_control_task(self) -> Estimate | None:
        """Each word there has a random class, which a probe can only learn by heart (Hewitt and Liang 2019)."""

        def word(example: Example) -> object:
            return [example.clean.tokens[at] for at in example.clean.tokens_at(self._at) or ()] if self._at else None

        varies, real = len({repr(word(e)) for e in self.fit.examples}) > 1, self._labels(self.fit)

        def drawn(half: Experiment) -> Array:
            kinds = (word(example) if varies else example.clean.tokens for example in half.examples)
            return real[[int(digest_of(half.settings.seed, kind), 16) % len(real) for kind in kinds]]

        if len(set(labels := drawn(self.fit))) < 2:
            return None
        probe = fitted_probe(_pooled(self._fit_tokens), labels, is_balanced=True)
        return self._accuracy(probe.predict(_pooled(self._test_tokens)), drawn(self.test))

    def accuracy_when_untrained(self) -> Estimate | None:
        from circuit_assay.common.engine.engine import Engine
        from circuit_assay.common.models.loading import untrained

        if not (model := untrained(self.fit.model, self.fit.settings.seed)):
            return None
        with model.in_use():
            engine = Engine.start(model, self.fit.prompts, "auto", self.fit.settings.batch_size, self.fit.reporter)
            halves = [replace(half, engine=engine.on(half.prompts)) for half in (self.fit, self.test)]
            return self._held_out(*(_pooled(self._tokens(half, half.clean)) for half in halves))

    def accuracy_when_erased(self) -> Estimate:
        """Each half is read again from the model, under an eraser of its own."""
        erasers = _erasers(self._fit_tokens).of(self._labels(self.fit)), self.eraser
        runs = ((half, self._erased(half, own)) for half, own in zip((self.fit, self.test), erasers, strict=True))
        return self._held_out(*(_pooled(self._tokens(half, run)) for half, run in runs))

    def _held_out(self, fit: Array, test: Array) -> Estimate:
        predicted = fitted_probe(fit.astype(float), self._labels(self.fit), is_balanced=True).predict(test)
        return self._accuracy(predicted, self._labels(self.test))

    def _accuracy(self, predicted: Array, labels: Array) -> Estimate:
        """Every class weighs alike, so that chance is 1 over their number."""
        hits = Sample(self.test.selection, lambda: predicted == labels)
        classes = (Sample(self.test.selection, partial(np.equal, labels, one)) for one in np.unique(labels))
        return across(np.mean, map(hits.rate, classes))

    # Erasing

    @cached_property
    def _erasers(self) -> Erasers:
        return _erasers(self._test_tokens)

    @cached_property
    def eraser(self) -> Eraser:
        return self._erasers.of(self._labels(self.test))

    def random_eraser(self, number: int) -> Eraser:
        """It is fitted to shuffled labels."""
        labels = self._labels(self.test).tolist()
        return self._erasers.of(np.array(self.test.rng(f"eraser {number}").sample(labels, len(labels))))

    def lost(self, eraser: Eraser) -> Effect:
        return (self.test.clean - self._erased(self.test, eraser)).share_of(self.test.gap)

    def _erased(self, half: Experiment, eraser: Eraser) -> Run:
        written_to = np.stack([eraser.reads, eraser.writes])
        unit = Direction.of(self._whole.subspace.point, "eraser", eraser.reads, written_to=written_to)
        run = half.clean.patch([Site(unit, self._at)], Given.of(eraser.mean[None]))
        return run.patch([Site(unit, START)], Fill.KEEP) if self._spares_first else run

    # The data

    @property
    def _spares_first(self) -> bool:
        """A decoder's first token is unlike all others. With no causal mask, it may hold all that the text says."""
        return not self._at and self.test.model.is_causal

    def _labels(self, half: Experiment) -> Array:
        return np.array([example.value_of(self.variable) for example in half.examples])

    @cached_property
    def _fit_tokens(self) -> list[Array]:
        tokens = self._tokens(self.fit, self.fit.clean)
        if not np.ptp(np.concatenate(tokens), axis=0).any():
            raise NotApplicable(f"The activations at {self.site} do not vary. Choose a later layer or position.")
        return tokens

    @cached_property
    def _test_tokens(self) -> list[Array]:
        return self._tokens(self.test, self.test.clean)

    def _tokens(self, half: Experiment, run: Run) -> list[Array]:
        """Return each row's activations."""
        read = dict(zip(half.selection.as_given, run.read(Site(self._whole, self._at)), strict=True))
        found = [np.atleast_2d(read[row].double().numpy())[int(self._spares_first) :] for row in half.rows]
        if not all(map(len, found)):
            raise NotApplicable("Some prompts have no token there but their first. Give --at, or --bos.")
        return found


def _erasers(tokens: Sequence[Array]) -> Erasers:
    return Erasers(_pooled(tokens), np.concatenate(tokens)[:_MOST_TOKENS])


def _pooled(tokens: Sequence[Array]) -> Array:
    return np.stack([own.mean(0) for own in tokens])


def _place_of(experiment: Experiment) -> tuple[SiteName, str | None]:
    """Return where the claim's direction lies or is added, or else what the flags name."""
    places = {
        (role.added_at or source.site, site.at)
        for role in experiment.circuit.roles
        for site in role.sites(role.latents)
        if isinstance(site.unit, Direction) and (source := site.unit.subspace.source)
    }
    if not places and (settings := experiment.settings).site:
        places = {(SiteName.of(settings.site, "--site"), settings.at and label_name(settings.at))}
    if len(places) != 1:
        raise NotApplicable(
            "A probe reads one site at one position. Give --site and --at, or a claim of one direction."
        )
    if (at := next(iter(places))[1]) and experiment.missing_labels([at]):
        raise NotApplicable(f"Not every prompt has the position '{at}'. Add a column position:{at}.")
    return places.pop()
