"""What scores a response: a pattern, a user's function or file, or a text classifier. We call no service ourselves."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, SupportsFloat

from circuit_assay import Experiment, Option
from circuit_assay.common.evaluation.running.fingerprints import of_script
from circuit_assay.common.evaluation.scripts import executed
from circuit_assay.common.files.text import sha256_of
from circuit_assay.common.memo import remembered
from circuit_assay.common.settings import Settings
from circuit_assay.unstable import InputError

if TYPE_CHECKING:
    from circuit_assay.common.models.model import Model

Row = dict[str, Any]
Scorer = Callable[[list[str], list[Row]], Any]  # It gives a number for each response, and is also given their rows.

_AT_ONCE = 64  # texts
_SIGNATURE = "judge(texts, rows)"
_TWO_JUDGES = "--match and --judge both name the judge. Give one of them."


class JudgeFailed(ValueError):
    """The judge has raised an exception, or has not given a number for each text."""


@dataclass(frozen=True, eq=False)
class Judge:
    """It is asked only once about one response to one prompt."""

    name: str
    digest: str | None  # of its file, or its model's commit
    scorer: Scorer
    _known: dict[tuple[str, str], float] = field(default_factory=dict)

    def scores(self, texts: Sequence[str], rows: Sequence[Row]) -> list[float]:
        keys = [(text, repr(row)) for text, row in zip(texts, rows, strict=True)]
        new = list({key: row for key, row in zip(keys, rows, strict=True) if key not in self._known}.items())
        for batch in (dict(new[first : first + _AT_ONCE]) for first in range(0, len(new), _AT_ONCE)):
            self._known.update(
                zip(batch, self._checked([text for text, _ in batch], list(batch.values())), strict=True)
            )
        return [self._known[key] for key in keys]

    def _checked(self, texts: list[str], rows: list[Row]) -> list[float]:
        try:
            given = self.scorer(list(texts), rows)
            scores = None if isinstance(given, str | dict) or not hasattr(given, "__iter__") else list(given)
        except (Exception, SystemExit) as error:
            raise JudgeFailed(f"The judge {self.name} failed: {type(error).__name__}: {error}") from error
        if scores is None or len(scores) != len(texts):
            what = f"a {type(given).__name__}" if scores is None else f"{len(scores)} numbers"
            raise JudgeFailed(f"The judge {self.name} gave {what} for {len(texts)} texts. Return a number for each.")
        for text, score in zip(texts, scores, strict=True):
            if not (isinstance(score, SupportsFloat) and getattr(score, "ndim", 0) == 0 and math.isfinite(score)):
                raise JudgeFailed(
                    f"The judge gave {score!r} for the response {text!r}. Return a bool or a finite number."
                )
        return list(map(float, scores))


def judge_of(experiment: Experiment, match: str | None, judge: str | Callable[..., Any] | None) -> Judge | None:
    if match is not None and judge is not None:
        raise InputError(_TWO_JUDGES)
    if match is not None:
        return Judge(f"/{match}/", None, lambda texts, _: [re.search(match, text) is not None for text in texts])
    if judge is None:
        return None
    # A notebook may edit the file, or a module beside it, between two runs.
    return _loaded(experiment.model, judge, of_script(judge) if isinstance(judge, str) and _is_file(judge) else None)


@remembered
def _loaded(model: "Model", judge: str | Callable[..., Any], *state: object) -> Judge:
    if callable(judge):
        return Judge(getattr(judge, "__name__", "function"), None, _in_batches(judge))
    if not _is_file(judge):
        return _classifier(judge, model)
    if not callable(function := executed(Path(judge)).get("judge")):
        raise InputError(f"--judge: {judge} has no function {_SIGNATURE}. It must return a number for each text.")
    return Judge(judge, sha256_of([judge])[judge], function)


def _in_batches(function: Callable[..., Any]) -> Scorer:
    """From Python a judge takes one text and its row, unless it is written as that of a file is."""
    if next(iter(inspect.signature(function).parameters), None) == "texts":
        return function
    return lambda texts, rows: list(map(function, texts, rows))


def _classifier(judge: str, beside: "Model") -> Judge:
    """Its score is the probability of the label."""
    from transformers import pipeline

    from circuit_assay.common.models.quiet import quiet

    name, _, label = judge.rpartition(":")
    try:
        with quiet():
            classify = pipeline("text-classification", name, device=beside.device, top_k=None, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--judge: the classifier {name} cannot be loaded: {str(error).splitlines()[0]}") from error
    config = classify.model.config
    if not any(str(kind).endswith("ForSequenceClassification") for kind in config.architectures or ()):
        raise InputError(f"--judge: {name} was not saved as a text classifier, so its labels would be untrained.")
    if not (meant := [own for own in config.id2label.values() if own.casefold() == label.strip().casefold()]):
        raise InputError(
            f"--judge: {name} has no label '{label}'. Its labels are: {', '.join(config.id2label.values())}."
        )

    def probabilities(texts: list[str], _: list[Row]) -> list[float]:
        with quiet():
            found: Any = classify(texts, truncation=True)
        return [next(one["score"] for one in own if one["label"] == meant[0]) for own in found]

    return Judge(judge, getattr(config, "_commit_hash", None), probabilities)


def _is_file(judge: str) -> bool:
    return judge.casefold().endswith(".py")


def _check_pattern(pattern: str, settings: Settings, metrics: Collection[str]) -> None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"it is no regular expression ({error}). Put a backslash before a literal ( or [.") from error
    if settings.further("code"):
        raise InputError(_TWO_JUDGES)


def _check_judge(judge: str, settings: Settings, metrics: Collection[str]) -> None:
    """This must not run the file, since the flags of a stored result pass through here."""
    if _is_file(judge) and not Path(judge).is_file():
        raise ValueError(f"there is no file {judge}. Check the path.")
    if not _is_file(judge) and not all(judge.rpartition(":")[::2]):
        raise ValueError(
            f"'{judge}' is neither FILE.py, with a function {_SIGNATURE}, nor MODEL:LABEL for a classifier."
        )


Match = Annotated[
    str | None,
    Option("The judge: 1 if this regular expression is found in a response, and otherwise 0.", check=_check_pattern),
]
JudgeName = Annotated[
    str | None,
    Option(
        f"The judge: FILE.py with a function {_SIGNATURE}, or MODEL:LABEL for a text classifier's probability.",
        kind="code",
        check=_check_judge,
        fits=lambda judge, experiment: judge_of(experiment, None, judge),
    ),
]
