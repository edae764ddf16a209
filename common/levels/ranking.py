"""What gradients say of a level's units, for discovery, diagnosis and the details of large claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from ..circuits.circuit import Circuit
from ..circuits.scores import Scores
from ..errors import NotApplicable
from ..interventions import Source
from ..runs import Run, Selection
from ..stats.arithmetic import Array
from ..stats.estimates import Estimate
from ..units.sites import Unit

if TYPE_CHECKING:
    from ..engine.gradients.trace import Gradient

# EAP-IG (Hanna et al. 2024) averages the gradient at these shares of the way from the twin to the prompt.
IG_BLENDS = tuple(step / 5 for step in range(5))

_NO_PEERS = "Directions have no edges or pathways, and no list of peers to be ranked against."

L = TypeVar("L", covariant=True)


class Attributed(NamedTuple):
    """The attributions of a claim's parts, among those of the peers that they are ranked against."""

    unit: str  # what the parts are called
    means: Estimate  # by signed or absolute sum, and by column
    claimed: Mapping[Unit, int]  # the column of each part
    kinds: Array  # a column's peers are those of its kind
    weights: Array | None = None  # if the peers are a sample, how many of the model's units each column stands for


class Kinship(NamedTuple):
    """Which of the claimed roles an outside unit feeds, and which one it is like."""

    feeds: str | None = None
    resembles: str | None = None


@dataclass(frozen=True)
class Ranking(Generic[L]):
    """Ranks the units of a level on some prompts, beside a claim. As it stands, it serves a level that lists none."""

    level: L
    selection: Selection
    circuit: Circuit

    def attributions(self, gradient: "Gradient") -> tuple[Sequence[Unit], Array]:
        """Estimate, by prompt and unit, the score that is lost when a unit takes the twin's value."""
        raise NotApplicable(_NO_PEERS)

    def among_peers(self, at: Source) -> Attributed:
        """Attribute the claim and its peers, with the gradient taken in one run."""
        raise NotApplicable(_NO_PEERS)

    def claim_attributions(self) -> Array | None:
        """Return each claimed unit's mean attribution, where a claim may be too large to patch unit by unit."""
        return None

    def switches(self, run: Run) -> dict[Unit, Array]:
        """Estimate in a patched run what each unit gains by running and loses by being corrupted, if that is cheap."""
        return {}

    def kinship(self, unit: Unit) -> Kinship:
        return Kinship()

    def worth_ranking(self, units: Sequence[Unit], scores: Array) -> tuple[Sequence[Unit], Array]:
        return units, scores

    def scores_for_file(self, units: Sequence[Unit], scores: Array) -> Scores:
        """Six digits keep the order, and halve the file."""
        return Scores((unit, float(f"{score:.6g}")) for unit, score in zip(units, scores, strict=True))

    def score_of(self, unit: Unit, scores: Scores) -> float | None:
        return scores.get(unit)

    def with_found_edges(self) -> tuple[Circuit, Array | None]:
        """Claim the strongest edges among discovered units. Also return the scores of all edges, if any were needed."""
        return self.circuit, None
