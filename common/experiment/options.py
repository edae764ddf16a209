"""How a metric describes one of its options."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from ..settings import OptionKind, Settings
from .experiment import Experiment


@dataclass(frozen=True)
class Option:
    """Describes a metric's flag, as in `depth: Annotated[int, Option("How many layers.", within=(1, 12))] = 3`.

    `within` gives the least and the greatest number that is allowed. `kind` is "output_file" or "output_folder" if
    the metric writes there: the path is then checked before the work, and the result never comes from the cache. It
    is "prompts" if the value lists further tasks or prompt files, and "models" if it lists further models. "code"
    may name a .py file, or from Python be a function. Such a result is never cached, nor repeated unasked.

    The two functions may raise ValueError to refuse a value. `check` is called before the model is loaded, with the
    value, the shared flags and the names of the metrics that take the value. `fits` is called with the value and the
    experiment, before the metric runs.
    """

    help: str = ""
    within: tuple[float, float] | None = None
    kind: OptionKind = "value"
    check: Callable[[Any, Settings, Collection[str]], object] | None = None
    fits: Callable[[Any, Experiment], object] | None = None


Ablation = Annotated[Literal["twin", "mean", "resample", "zero"], Option("What stands in for a unit's value.")]
