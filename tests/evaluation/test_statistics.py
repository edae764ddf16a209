"""Intervals, the null and the similarity measures, against theory."""

import operator
import random
from collections import Counter
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, spatial, stats

from circuit_assay import NotApplicable, above, across, at_least, below
from circuit_assay.common.circuits.files import published
from circuit_assay.common.errors import NonFinite
from circuit_assay.common.evaluation.null import summary
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.levels import HEADS
from circuit_assay.common.stats.estimates import Sample
from circuit_assay.common.stats.intervals import intervals, template_interval
from circuit_assay.common.stats.populations import Items, bootstrap_weights
from circuit_assay.common.stats.ranks import spearman
from circuit_assay.common.stats.similarity import Cloud, compare, debiased_cka
from circuit_assay.common.units.graph import Graph
from circuit_assay.protocols.metrics.independence import independence_p


@cache
def items(count):
    return Items(range(count), 0)


def samples(*columns):
    population = items(len(columns[0]))
    return [Sample(population, lambda column=column: np.asarray(column, float)) for column in columns]


_OPERATORS = [getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow", "gt", "ge", "lt", "le")]


@pytest.mark.parametrize("operation", _OPERATORS)
@given(st.integers(0, 1000))
def test_arithmetic_acts_on_each_prompt_and_on_each_draw(operation, seed):
    columns = np.random.default_rng(seed).uniform(0.5, 2, (2, 12))
    one, other = samples(*columns)
    draws = columns @ one.population.weights[:].T
    for (a, b), plain, read in (
        ((one, other), columns, lambda sample: sample.values),
        ((one.mean(), other.mean()), draws, lambda estimate: estimate.at(slice(None))),
    ):
        for found, expected in (
            (operation(a, b), operation(*plain)),
            (abs(-operation(a, 1.25)), abs(operation(plain[0], 1.25))),
            (operation(np.float64(1.25), b), operation(1.25, plain[1])),
        ):
            np.testing.assert_allclose(read(found), expected * 1.0, atol=1e-12, strict=True)


def test_prompts_values_and_estimates_do_not_mix():
    (sample,) = samples([1, 2, 3])
    for mistake in (lambda: sample - sample.mean(), lambda: sample.mean() - sample, lambda: bool(sample > 1)):
        with pytest.raises(TypeError, match="mean"):
            mistake()


def test_a_share_is_a_ratio_of_means():
    part, whole = samples([1, 1, 1, 9], [1, 10, 10, 9])
    assert float(part.mean() / whole.mean()) == pytest.approx(12 / 30)


def test_the_interval_of_a_mean_is_students():
    values = np.random.default_rng(0).normal(3, 2, 50)
    expected = stats.t.interval(0.95, 49, values.mean(), stats.sem(values))
    assert intervals([samples(values)[0].mean()])[0] == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(("width", "most"), [(1, 1000), (3000, 300), (30_000, 50)])
def test_a_wide_table_is_resampled_a_few_draws_at_a_time_and_gives_the_same_interval(width, most):
    table, held = np.random.default_rng(0).normal(size=(20, width)), []
    wide, narrow = samples(table, table[:, 0])
    first = wide.mean().map(lambda means: held.append(len(means)) or means[:, 0]).unless(lambda: None)
    assert intervals([2 * first])[0] == pytest.approx(intervals([2 * narrow.mean()])[0], abs=1e-12)
    assert most / 2 < max(held) <= most


def test_intervals_of_a_ratio_cover_the_truth():
    rng, covered = np.random.default_rng(1), 0
    for _ in range(200):
        whole = rng.normal(4, 1.5, 30)
        part, whole = samples(0.6 * whole + rng.normal(0, 1, 30), whole)
        low, high = intervals([part.mean() / whole.mean()])[0]
        covered += low <= 0.6 <= high
    low, high = stats.binom.interval(0.99, 200, 0.95)
    assert low <= covered <= high


@pytest.mark.parametrize("hits", [0, 1, 25, 49, 50])
def test_the_interval_of_a_rate_is_near_jeffreys(hits):
    rate = samples(np.arange(50) < hits)[0].positive.rate()
    low, high = stats.beta.interval(0.95, hits + 0.5, 50 - hits + 0.5)
    assert float(rate) == pytest.approx(hits / 50)
    assert intervals([rate])[0] == pytest.approx((low, high), abs=0.02)


def test_a_rate_counts_only_the_units_that_it_is_among():
    hit, counted = samples([1, 1, 0, 1, 0], [1, 1, 1, 0, 0])
    assert float(hit.positive.rate(among=counted.positive)) == pytest.approx(2 / 3)


def test_one_random_value_in_twenty_exceeds_the_nulls_95th_percentile():
    values, metric = np.random.default_rng(1).normal(size=(4000, 20)), find_script("eap")
    exceeded = [row[0] > summary(metric, row[0], row[1:], 50).p95 for row in values]
    assert np.mean(exceeded) == pytest.approx(0.05, abs=0.015)


def test_a_mirrored_interval_holds_the_truth_that_noise_hides():
    """One effect of 1 among 100 of 0.02 is a third of the summed sizes. Noise makes it look like less."""
    rng, covered = np.random.default_rng(3), Counter()
    for _ in range(30):
        (effects,) = samples(rng.normal(np.r_[1, [0.02] * 100], 0.1, (50, 101)))
        share = abs(effects.mean()).map(lambda sizes: sizes[:, 0] / sizes.sum(1))
        for name, (low, high) in zip(("plain", "mirrored"), intervals([share, share.mirrored()]), strict=True):
            covered[name] += low <= 1 / 3 <= high
    assert covered["plain"] < 20 < 27 <= covered["mirrored"]


@pytest.mark.parametrize("hits", [25, 30, 35, 45])
def test_a_rate_that_equals_its_threshold_is_judged_as_equal(hits):
    rng, bar = np.random.default_rng(0), hits / 50
    for flags in samples(*(rng.permutation(50) < hits for _ in range(100))):
        outcomes = [threshold(bar).passes(float(flags.mean())) for threshold in (above, at_least, below)]
        assert outcomes == [False, True, False]
        assert float(flags.rate()) == bar


def test_numerator_and_denominator_are_resampled_together():
    whole = np.random.default_rng(2).normal(4, 2, 20)
    part, whole = samples(whole / 2, whole)
    assert intervals([part.mean() / whole.mean()])[0] == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize("whole", [[1, -1, 2, -1.5], [0, 0, 0], [1e-7] * 9, [5], [1, 3]])
def test_a_divisor_that_may_be_zero_is_not_applicable(whole):
    (sample,) = samples(whole)
    with pytest.raises(NotApplicable, match="too small"):
        float(abs(sample.mean() / sample.mean().as_divisor("too small")) + 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_comparison_does_not_hide_a_non_finite_score(bad):
    with pytest.raises(NonFinite):
        float(samples([1, bad])[0].positive.mean())


@given(st.integers(0, 10**6))
def test_random_circuits_keep_the_shape(seed):
    circuit = published("ioi")
    other = HEADS.null(circuit, Graph.uniform(12, 12)).draw(random.Random(seed))
    assert Counter(head.layer for head in other.heads) == Counter(head.layer for head in circuit.heads)
    for role, stand_in in zip(circuit.roles, other.roles, strict=True):
        assert [node.layer for node in role.nodes] == [node.layer for node in stand_in.nodes]
        assert role.positions == stand_in.positions


def test_random_heads_are_uniform_over_the_whole_layer():
    rng, circuit = random.Random(0), published("ioi")
    drawn = Counter(
        HEADS.null(circuit, Graph.uniform(12, 12)).draw(rng).role("name_mover").heads[0].head for _ in range(1200)
    )
    assert stats.chisquare([drawn[index] for index in range(12)]).pvalue > 0.01


@given(st.integers(0, 10**6))
def test_spearman_matches_scipy_with_ties(seed):
    x, y = np.random.default_rng(seed).integers(0, 6, (2, 15))
    assert spearman(x, y) == pytest.approx(stats.spearmanr(x, y).statistic)


@given(st.integers(0, 10**6))
def test_overlap_matches_its_definition_in_feature_space(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(30, 20)) * np.arange(20) + 5, rng.normal(size=(12, 20)) * np.arange(20)
    cx, cy = np.cov(x.T), np.cov(y.T)
    angles = linalg.subspace_angles(*(np.linalg.eigh(c)[1][:, -3:] for c in (cx, cy)))
    expected = (cx * cy).sum() / np.linalg.norm(cx) / np.linalg.norm(cy), np.cos(angles).mean()
    assert compare(Cloud(x), Cloud(y), 3)[0] == pytest.approx(expected)


def test_unrelated_noise_is_not_similar():
    """The usual CKA gives 0.95 here."""
    x, y = np.random.default_rng(0).normal(size=(2, 40, 768))
    assert compare(Cloud(x), Cloud(y), 5)[0].max() < 0.12
    assert abs(debiased_cka(x, y)) < 0.12


def test_paired_cka_ignores_rotation_and_scale():
    x = np.random.default_rng(0).normal(size=(40, 30))
    assert debiased_cka(x, 3 * x @ stats.ortho_group.rvs(30, random_state=0) + 1) == pytest.approx(1)


def test_the_interval_for_other_wordings_allows_for_templates():
    class Worded(Items):
        def __init__(self, seed):
            self.originals = np.arange(50)
            self._weights = bootstrap_weights(self.originals, [seed], [str(row % 5) for row in range(50)])

    def covered(seed):
        rng = np.random.default_rng([1, seed])
        mean = Sample(Worded(seed), lambda: np.tile(rng.normal(size=5), 10) + rng.normal(size=50)).mean()
        (own,) = intervals([mean])
        return [low <= 0 <= high for low, high in (own, template_interval(mean, own, 5))]

    of_prompts, of_templates = np.sum(list(map(covered, range(1000))), axis=0)
    low, high = stats.binom.interval(0.99, 1000, 0.95)
    assert of_prompts < 700 and low <= of_templates <= high


def test_no_interval_of_a_rate_reaches_past_one():
    population = Mock(n=30, weights=bootstrap_weights(np.arange(30), [0], [str(row % 3) for row in range(30)]))
    scores = Sample(population, lambda: np.where(np.arange(30) % 6, 1.0, -1.0))
    for rate in (scores.positive.rate(), (scores > 0).mean(), across(np.min, [scores.positive.rate()] * 2)):
        assert template_interval(rate, intervals([rate])[0], 3)[1] == 1
    plain = (scores / 2 + 0.5).mean()
    assert template_interval(plain, intervals([plain])[0], 3)[1] > 1.1


def test_hsic_has_one_bandwidth_for_both_samples():
    """The reference takes the trace of the two kernels with the centring matrix between them."""
    x, y = np.random.default_rng(0).normal([[4], [0]], [[2], [0.5]], (2, 30))
    width, centring = np.median(spatial.distance.cdist(x[:, None], y[:, None])), np.eye(30) - 1 / 30
    k, m = (np.exp(-(np.subtract.outer(values, values) ** 2) / (2 * width**2)) for values in (x, y))
    expected = np.trace(k @ centring @ m @ centring) / 29**2
    assert independence_p(x, y, np.random.default_rng(0))[0] == pytest.approx(expected)


def test_the_independence_test_has_its_level_and_the_power_of_a_correlation():
    def rejections(r):
        rng = np.random.default_rng(0)
        draws = (rng.multivariate_normal([5, 0], [[1, r], [r, 1]], 50).T for _ in range(100))
        return sum(independence_p(x, y, rng)[1] < 0.05 for x, y in draws)

    assert rejections(0) <= stats.binom.ppf(0.995, 100, 0.05)
    # Pearson's test finds r = 0.3 in 50 pairs 57% of the time. A bandwidth for each sample finds 40%.
    assert rejections(0.3) >= stats.binom.ppf(0.025, 100, 0.57)
