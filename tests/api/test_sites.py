"""What a user's own metric or score may name, and the mistakes in it that must not become a number."""

import pytest
import torch

from circuit_assay import Fill, Site
from testbed import planted
from tests.helpers import near

SHARES = [{**row, "position:Cue": "on"} for row in planted.rows()]


@pytest.fixture
def subject(start):
    return start(planted.shares, "L0H0", prompts=SHARES, n_null=0)


def test_a_unit_outside_the_circuit_acts_everywhere(subject):
    outside = next(head for head in subject.universe if str(head) == "L1H1")
    effects = [float(subject.noising(subject.sites(*units))) for units in ([outside], ["1.1"], ["L0H0", outside])]
    assert effects == near([0.3, 0.3, 0.9])


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        (("L1H1",), 0.3),
        (("a1.h1", "End"), 0.3),
        (("L1H1", "all"), 0.3),
        (("L1H1", "CUE"), 0),
        (("embed", " Cue"), 1),
        (("embed->L2H2.v", "cue"), 0.1),
    ],
)
def test_a_site_is_spelt_as_in_files(subject, site, expected):
    assert float(subject.noising([Site(*site)])) == near(expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda e: e.noising([Site("L7H0")]), "L7H0 is not in"),
        (lambda e: e.noising([Site("L1N99")]), "L1N99 is not in"),
        (lambda e: e.noising([Site("res/3")]), "res/3 is not in"),
        (lambda e: e.noising([Site("head nine")]), "not a head or an MLP"),
        (lambda e: e.noising([Site("L0H0->L1H0")]), "which input"),
        (lambda e: e.noising([Site((1, 1))]), "is not a unit"),
        (lambda e: e.noising([Site("L0H0", "s2")]), "position 's2'"),
        (lambda e: e.noising([Site("L0H0", 3)]), "no label"),
        (lambda e: e.noising(e.units), "is not a site"),
        (lambda e: e.clean.patch(e.sites(), torch.zeros(3)).score, r"A donor for L0H0 has the shape \(12,\)"),
        (lambda e: e.noising(e.sites(), torch.zeros(3)), r"A donor for L0H0 has the shape \(12,\)"),
        (lambda e: e.alone(e.sites(), 0).score, "cannot be a donor"),
        (lambda e: e.noising(e.sites(), e.clean.patch(e.sites(), Fill.ZERO)), "must be an unpatched run"),
    ],
)
def test_a_mistake_is_raised_with_its_cause(subject, mistake, message):
    with pytest.raises(ValueError, match=message):
        subject.measure(mistake)


def test_a_score_that_gives_nan_is_blamed_and_not_the_precision(start):
    with pytest.raises(ValueError, match=r"score gave nan for the prompt 'on w\d+ w\d \?'"):
        start(planted.chain, score=lambda logits, rows: logits[:, 2].log())
