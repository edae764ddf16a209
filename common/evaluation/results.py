"""The result envelope: what --json prints and --out stores."""

from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from ..files.text import printable

SCHEMA_VERSION = 1

Outcome = Literal["pass", "fail", "report", "not_applicable", "error"]
Verdict = Literal["pass", "fail", "incomplete"]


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

    @model_validator(mode="before")
    @classmethod
    def _count_in_stored_result(cls, stored: Any) -> Any:
        """Before the null was sequential, its p-value told how many did as well."""
        with suppress(TypeError, KeyError, ValueError, OverflowError):  # the fields' own checks say what is wrong
            return {"n_as_good": round(stored["p_value"] * (1 + stored["n"])) - 1} | stored
        return stored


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
    reading: str | None = None
    warnings: list[str] = []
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
    n_templates: int | None = None
    ci_templates: tuple[float, float] | None = None  # for other templates, where `ci` is for more prompts of these
    n_templates_held_out: int = 0  # further templates of the task, which these prompts never use
    no_pass: str | None = None  # why it cannot pass, whatever its value
    by_construction: bool = False  # the value could be no other, so no threshold is applied

    @model_validator(mode="after")
    def _level_of_stored_result(self) -> Self:
        """Before there were levels, every claim was tested as heads."""
        if self.circuit and not self.level:
            self.level = "heads"
        return self

    @model_validator(mode="after")
    def _lay_out_stored_result(self) -> Self:
        """Results that were stored without a layout told it by the spelling of their keys."""
        if self.quantities and not self.layout:
            self.layout, companions = {}, set[str | None]()
            for key, quantity in self.quantities.items():
                if key not in companions:
                    label, _, per = key.rpartition("_per_") if isinstance(quantity, dict) else (key, "", None)
                    mean_abs, flip_rate = (
                        k if k in self.quantities else None for k in (f"mean_abs_{key}", f"flip_rate_{key}")
                    )
                    self.layout[key] = Placement(
                        label=label or "value", per=per, mean_abs=mean_abs, flip_rate=flip_rate
                    )
                    companions |= {mean_abs, flip_rate}
            if self.null:
                self.null.subtracted = f"raw_{self.headline}" in self.quantities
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

    def for_people(self) -> "Report":
        """Names come from users' files, and may hold control characters."""
        return Report.model_validate(_printable(self.model_dump()))


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_printable(key): _printable(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    return printable(value) if isinstance(value, str) else value
