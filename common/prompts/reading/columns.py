"""Which columns of a prompt file hold what."""

import re
from collections.abc import Collection, Iterable
from functools import partial

from ...errors import InputError, unknown
from ...files.tables import Columns, column_name, listed
from .facts import OF_FACTS
from .forms import OF_FORMS, OF_TWINS

AS_IDS = {"answer": "correct_idx", "wrong_answer": "incorrect_idx"}  # the columns for answers that are token ids
_NAMES = ("clean", "corrupt", *AS_IDS, *AS_IDS.values(), "label", "template", "joined", "subject", "corrupt_subject")
_NAMES += ("counterfactual", "image", "corrupt_image", "text_pair", "corrupt_text_pair")
_FAMILIES = ("position:", "corrupt_position:", "variable:")
_NESTED = ("positions", "corrupt_positions", "variables", "word_idxs", "seq_labels")
_SYNONYMS = {
    **{name.replace("corrupt", "corrupted"): name for name in (*OF_TWINS, "corrupt_subject")},
    "answers": "answer",
    "wrong_answers": "wrong_answer",
    **{name.replace("behavior", "behaviour"): name for name in OF_FORMS if "behavior" in name},
}
_ALIASES = {
    "clean_prefix": "clean",
    "patch_prefix": "corrupt",
    **dict.fromkeys(("messages", "prompt", "text", "question", "instruction", "statement", "sentence"), "clean"),
    **dict.fromkeys(("corrupt_prompt", "corrupted_prompt"), "corrupt"),
    **dict.fromkeys(("corrupt_messages", "corrupted_messages"), "corrupt"),
    "clean_answer": "answer",
    "patch_answer": "wrong_answer",
}
# A fact's prompt is made from its template, and a classifier of images reads no text.
_STAND_INS = {"clean": ("subject", "requested_rewrite", "positive", "image")}
_OF_IDS = re.compile(r"(^|_)(idx|id|index)s?$")


def columns_of(entries: Iterable[str], every: bool, variable: str | None = None) -> Columns:
    """Read the entries of --columns, each OURS=THEIRS. With `every`, a file must have them all."""
    renamed: dict[str, str] = {}
    for entry in entries:
        ours, _, theirs = map(column_name, entry.partition("="))
        if not theirs:
            raise InputError(f"--columns has '{entry}'. Write each as NAME=COLUMN, as in answer=city.")
        ours = (_SYNONYMS | _ALIASES).get(ours, ours)
        if ours not in _NAMES and not ours.startswith(_FAMILIES):
            raise InputError(f"--columns: {unknown('name', ours, (*_NAMES, 'position:LABEL', 'variable:NAME'))}")
        if ours in AS_IDS and _OF_IDS.search(theirs):
            ours = AS_IDS[ours]
        if ours in renamed or theirs in renamed.values():
            raise InputError(f"--columns: '{entry}' repeats a name or a column. Give each once.")
        renamed[ours] = theirs
    is_read = partial(_is_read, variable=variable)
    return Columns(("clean",), renamed, _SYNONYMS, _ALIASES, "--columns", every, _STAND_INS, is_read)


def _is_read(name: str, variable: str | None) -> bool:
    """Say whether a column of this name plays a part in a pair."""
    return name in (*_NAMES, *_NESTED, *OF_FACTS, *OF_FORMS, variable) or name.startswith(_FAMILIES)


def proposal(found: Collection[str]) -> str:
    """Say how to name the answers' columns. Some are proposed only if one pair stands out."""
    pairs = {
        name: twin
        for name in found
        for prefix in ("corrupted_", "corrupt_", "wrong_", "incorrect_")
        if (twin := prefix + name.removeprefix("clean_").removeprefix("correct_")) in found
    }
    chosen = [name for name in pairs if _OF_IDS.search(name)] or list(pairs)
    right, wrong = (chosen[0], pairs[chosen[0]]) if len(chosen) == 1 else ("COLUMN", "COLUMN")
    return f"Its columns are: {listed(found)}. Say which to use, as in --columns answer={right},wrong_answer={wrong}."
