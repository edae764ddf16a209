"""Stimuli from BLiMP JSON Lines (Warstadt et al. 2020) and SyntaxGym suites (Gauthier et al. 2020)."""

import re
from collections.abc import Iterable
from os.path import commonprefix
from pathlib import Path
from typing import Any

from circuit_assay.common.files.documents import MAX_JSON_BYTES, Lenient, field_name, json_values, validate
from circuit_assay.common.files.tables import Columns, read_rows
from circuit_assay.common.files.text import read_text
from circuit_assay.unstable import InputError

from .items import PROBES, Contrast, Item, Phrase, by_context, by_continuation

_BY_UID = {"anaphor": "binding_theory", "principle_a": "binding_theory", "animate": "animacy"}
_TERM = r"\(\s*(\d+)\s*;\s*%([^%]+)%\s*\)"
# A comparison of two single terms. Those inside sums and differences do not match.
_COMPARISON = re.compile(rf"(?:^|(?<=[\[(&|]))\s*{_TERM}\s*([<>])\s*{_TERM}\s*(?=$|[\])&|])")
_NO_CONTEXT = "\n"


class _Region(Lenient):
    region_number: int
    content: str = ""


class _Condition(Lenient):
    condition_name: str
    regions: list[_Region]


class _SuiteItem(Lenient):
    conditions: list[_Condition]


class _Prediction(Lenient):
    formula: str = ""


class _Suite(Lenient):
    predictions: list[_Prediction | str]
    items: list[_SuiteItem]


def read_stimuli(entries: Iterable[str], encoding: str | None = None) -> dict[str, list[Item]]:
    """By probe. An entry is FILE or PROBE=FILE."""
    stimuli: dict[str, list[Item]] = {}
    for entry in entries:
        named, _, rest = entry.partition("=")
        chosen, path = (field_name(named), Path(rest)) if field_name(named) in PROBES else (None, Path(entry))
        inferred, items = _read(path, encoding)
        probe = chosen or inferred
        if probe is None:
            raise InputError(f"--stimuli: say which probe {path} is for, as PROBE={path}. Probes: {', '.join(PROBES)}.")
        stimuli.setdefault(probe, []).extend(items)
    return stimuli


def _read(path: Path, encoding: str | None) -> tuple[str | None, list[Item]]:
    if path.suffix.lower() == ".json":
        _, first = next(json_values(read_text(path, MAX_JSON_BYTES), str(path)), (0, None))
        if isinstance(first, dict) and "items" in map(field_name, first):
            return "garden_path", _suite_items(validate(_Suite, first, str(path)), path)
    rows = read_rows(path, Columns(("sentence_good", "sentence_bad")), encoding)
    uid = str(rows[0][1].get("uid")).casefold()
    probe = next((probe for start, probe in _BY_UID.items() if uid.startswith(start)), None)
    return probe, [(_minimal_pair(where, row),) for where, row in rows]


def _minimal_pair(where: str, row: dict[str, Any]) -> Contrast:
    """By the narrowest method that the row offers: one word after two prefixes, two after one, or whole sentences."""

    def cells(*names: str) -> list[str] | None:
        texts = [row[name].strip() for name in names if isinstance(row.get(name), str)]
        return texts if len(texts) == len(names) and all(texts) else None

    if two := cells("two_prefix_prefix_good", "two_prefix_prefix_bad", "two_prefix_word"):
        return by_context(two[0], two[1], _spaced(two[2]))
    if one := cells("one_prefix_prefix", "one_prefix_word_good", "one_prefix_word_bad"):
        return by_continuation(one[0], _spaced(one[1]), _spaced(one[2]))
    sentences = cells("sentence_good", "sentence_bad")
    if sentences is None or sentences[0] == sentences[1]:
        raise InputError(f"{where} needs two different sentences, sentence_good and sentence_bad.")
    shared = commonprefix(sentences).rpartition(" ")[0]  # noqa: RUF071 (characters are meant)
    return by_continuation(shared or _NO_CONTEXT, *(sentence[len(shared) :] for sentence in sentences))


def _suite_items(suite: _Suite, path: Path) -> list[Item]:
    formulas = (p if isinstance(p, str) else p.formula for p in suite.predictions)
    comparisons = [match for formula in formulas for match in _COMPARISON.findall(formula.strip())]
    if not comparisons or not suite.items:
        raise InputError(f"{path} needs items, and a prediction that compares two regions: (5;%a%) > (5;%b%).")
    items = []
    for number, item in enumerate(suite.items, 1):
        contrasts = []
        for left_region, left, sign, right_region, right in comparisons:
            where = f"{path}, item {number}"
            phrases = _phrase(item, left, int(left_region), where), _phrase(item, right, int(right_region), where)
            contrasts.append(Contrast(*phrases) if sign == "<" else Contrast(*phrases[::-1]))  # it compares surprisals
        items.append(tuple(contrasts))
    return items


def _phrase(item: _SuiteItem, condition: str, region: int, where: str) -> Phrase:
    regions = next((c.regions for c in item.conditions if c.condition_name == condition), [])
    texts = {r.region_number: _spaced(r.content) for r in sorted(regions, key=lambda r: r.region_number)}
    if not texts.get(region):
        raise InputError(f"{where} has no text in region {region} of the condition '{condition}'. Fill it in.")
    context = "".join(text for number, text in texts.items() if number < region).strip()
    return Phrase(context, texts[region]) if context else Phrase(_NO_CONTEXT, texts[region].strip())


def _spaced(text: str) -> str:
    text = text.strip()
    return text if not text or text[0] in ",.;:!?" else f" {text}"
