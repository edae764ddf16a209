"""The result envelope: what --json prints and --out stores."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from ..caveat import Caveat
from ..files.text import printable
from ..units.directions import Direction
from .migrations import migrated

SCHEMA_VERSION = 1

Outcome = Literal["pass", "fail", "report", "not_applicable", "error", "skipped"]
Verdict = Literal["pass", "fail", "incomplete"]
Word = Literal["yes", "no", "unclear"]
Conclusion = Literal["supported", "not_supported", "depends", "unsettled"]


class _Strict(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True, protected_namespaces=())


class NullSummary(_Strict):
    """A metric's values on random circuits."""

    n: int
    mean: float
    p95: float
    p_value: float
    n_prompts: int
    circuit_value: float  # on the same prompts as the random circuits
    values: list[float]
    unscored: list[int] = []  # which of the n have no value; they count as doing as well
    subtracted: bool = False  # whether the result's value is what exceeds p95
    n_as_good: int
    least_p_value: float | None = None  # if the n are all the random circuits that there are, the smallest possible p


class Placement(_Strict):
    """Where a quantity stands in a result's tables."""

    label: str
    per: str | None = None  # what the rows of its table are; None for a single value
    mean_abs: str | None = None  # for an effect, the keys of the two quantities that go with it
    flip_rate: str | None = None
    in_grid: bool = False  # it belongs to a map, and stands in no table
    axes: tuple[str, str] | None = None  # for a map's values, what its rows and its columns are


class DictionaryFit(_Strict):
    """One dictionary on a result's prompts and their twins."""

    site: str
    n_features: int
    centred: bool  # whether it is given vectors with their mean taken out
    mean_active: float  # features for each token
    explained_variance: float | None


class Dictionaries(_Strict):
    """What a claim of features rests on."""

    errors: Literal["keep", "ablate"]
    error_share: float | None = None  # N of all error terms together
    error_share_ci: tuple[float, float] | None = None
    by_name: dict[str, DictionaryFit]


class DirectionUsed(_Strict):
    """The numbers that one direction of a claim was made of, and where it lay."""

    file: str | None  # None where the claim holds its own numbers
    array: str | None  # its name and indices. None where the file holds nothing else
    rank: int
    layer: int
    hook: str

    @classmethod
    def among(cls, units: Iterable[object]) -> list[Self]:
        """A direction in the whole stream counts once."""
        return [
            cls(
                file=source.file,
                array=own.array if source.file and own.array else None,
                rank=len(own.rows),
                layer=source.site.layer_of(own.point),
                hook=source.site.hook,
            )
            for own in (unit.subspace for unit in units if isinstance(unit, Direction))
            if (source := own.source) and (not source.site.is_stream or own.point == source.site.point(0))
        ]


class MetricResult(_Strict):
    """One metric on one task."""

    metric: str
    id: str
    model: str
    task: str
    n_prompts: int
    value: float | None = None
    ci: tuple[float, float] | None = None
    null: NullSummary | None = None
    threshold: float | None = None
    comparison: Literal[">", ">=", "<"] | None = None
    outcome: Outcome = "report"
    reason: str | None = None
    quantities: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    headline: str
    title: str
    label: str | None = None  # what the value is, in plain words
    reading: str | None = None
    warnings: list[str] = []
    warning_codes: list[str] = []  # one for each warning, in the same order
    circuit: str | None = None
    positions: Literal["declared", "all", "last"] | None = None
    protocol: str | None = None
    n_distinct: int | None = None  # of the prompts
    accuracy: float | None = None  # the model's, on the task's prompts
    heads_claimed: tuple[int, int] | None = None  # how many, of how many
    layout: dict[str, Placement] = {}  # by the keys of the quantities
    level: str | None = None  # None where no circuit is tested
    units_claimed: tuple[int, int] | None = None  # at that level: how many, of how many
    free: list[str] = []  # outside the claim, and left running
    dictionaries: Dictionaries | None = None
    directions: list[DirectionUsed] = []
    whole_vector: float | None = None  # for a claim of directions, N of all that lies at their sites
    whole_vector_ci: tuple[float, float] | None = None
    n_templates: int | None = None
    ci_templates: tuple[float, float] | None = None  # for other templates, where `ci` is for more prompts of these
    n_templates_held_out: int = 0  # further templates of the task, which these prompts never use
    no_pass: str | None = None  # why it cannot pass, whatever its value
    by_construction: bool = False  # the value could be no other, so no threshold is applied
    band: list[list[tuple[float, float] | None]] | None = None  # of a map: it holds all its cells together

    @property
    def standing_out(self) -> list[tuple[int, int]]:
        """The row and the column of each cell of a map whose band does not hold 0."""
        cells = (((row, column), own) for row, each in enumerate(self.band or ()) for column, own in enumerate(each))
        return [where for where, own in cells if own and not own[0] <= 0 <= own[1]]

    def warn(self, caveats: Iterable[Caveat], first: bool = False) -> None:
        """Add warnings after the others, or before them. Copies of the result keep their own."""
        at, added = 0 if first else len(self.warnings), list(caveats)
        self.warnings = [*self.warnings[:at], *(caveat.text for caveat in added), *self.warnings[at:]]
        self.warning_codes = [*self.warning_codes[:at], *(caveat.code for caveat in added), *self.warning_codes[at:]]

    @property
    def caveats(self) -> list[Caveat]:
        return list(map(Caveat._make, zip(self.warning_codes, self.warnings, strict=True)))

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if len(self.warning_codes) != len(self.warnings):
            raise ValueError("there is not one code for each warning")
        if not self.layout.keys() <= self.quantities.keys():
            raise ValueError("the layout names a quantity that is missing")
        return self


class ProtocolResult(_Strict):
    """One protocol's verdict on one task."""

    protocol: str
    model: str
    task: str
    level: str = "heads"
    verdict: Verdict
    p_value: float | None = None  # against random circuits, on all thresholded metrics together
    reason: str | None = None  # why a protocol that meets its thresholds does not pass, or passes with no control
    warnings: list[str] = []  # those that hold for all its metrics
    title: str
    conclusion: str | None = None
    note: str | None = None
    establishes: str
    does_not_establish: str
    question: str | None = None  # in plain words
    expected_to_fail: bool = False  # by a sound claim, so that a count of passes leaves it out


class Answer(_Strict):
    """One row of a review."""

    name: str
    question: str
    word: Word | None  # None where the question is not one of yes or no
    metric: str | None = None  # whose result has the details
    measure: str | None = None  # what the value is, in plain words
    value: float | None = None
    ci: tuple[float, float] | None = None
    threshold: float | None = None
    comparison: Literal[">", ">=", "<=", "<"] = ">"  # how the interval, or a value that has none, must lie to it
    straddles: bool = False  # it is unclear since its interval holds the threshold, so more prompts may settle it
    n_prompts: int | None = None
    control: str | None = None
    detail: str | None = None  # further figures
    doubt: str | None = None  # why it is unclear, and what would settle it


class ReviewResult(_Strict):
    """A reader's questions about one claim on one task."""

    model: str
    task: str
    answers: list[Answer]
    warnings: list[str] = []
    assumes: str | None = None  # what the answers rest on, and we could not check
    conclusion: Conclusion | None = None
    summary: str | None = None  # the conclusion and its reason, in one sentence
    planned_looks: list[int] = []  # their numbers of prompts, if the intervals are widened to hold over them all
    further_results: list[MetricResult] = []  # of the looks after the first, in their order
    interrupted: bool = False


class Seconds(_Strict):
    """Wall time."""

    load: float
    compute: float


class Provenance(_Strict):
    """The software, weights and hardware that made a report."""

    version: str
    packages: dict[str, str]
    model_revision: str | None
    backend: str
    device: str
    seconds: Seconds
    skipped_rows: int = 0
    cached_results: int = 0
    code: str | None = None  # a digest of the source and of the packages' versions


class Report(_Strict):
    """All that one command found."""

    schema_version: int = SCHEMA_VERSION
    provenance: Provenance
    config: dict[str, Any]
    results: list[MetricResult]
    protocols: list[ProtocolResult] = []
    reviews: list[ReviewResult] = []

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        return migrated(stored)

    def for_people(self) -> "Report":
        """Names come from users' files, and may hold control characters."""
        return Report.model_validate(_printable(self.model_dump()))


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_printable(key): _printable(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    return printable(value) if isinstance(value, str) else value
