"""Indirect object identification (Wang et al. 2022, arXiv 2211.00593). The templates are model-written."""

from collections.abc import Mapping

from ..prompts.encoding import Encoder
from ..prompts.pairs import Character, Pair
from .task import TEMPLATE, Domains, Task, Values, fill
from .words import NAMES, OBJECTS, PLACES

_TEMPLATES = (
    "When {both} went to the {place}, {S2} gave a {object} to",
    "After {both} arrived at the {place}, {S2} handed a {object} to",
    "While {both} were waiting at the {place}, {S2} passed a {object} to",
    "When {both} met at the {place}, {S2} offered a {object} to",
    "Then, {both} walked over to the {place}. {S2} gave a {object} to",
    "When {both} found a {object} at the {place}, {S2} decided to give it to",
    "As {both} were leaving the {place}, {S2} handed the {object} to",
    "Later, {both} stopped at the {place}. {S2} gave the {object} to",
    "Yesterday, {both} spent the whole day at the {place}. {S2} gave a {object} to",
    "After {both} had an argument at the {place}, {S2} said to",
    "Friends {both} saw a {object} at the {place}. {S2} gave it to",
    "While {both} were driving to the {place}, {S2} gave a {object} to",
    "Once {both} got to the {place}, {S2} showed a {object} to",
    "Then, {both} were planning a trip to the {place}. {S2} wanted to give a {object} to",
    "Before {both} left the {place}, {S2} gave a {object} to",
    "After {both} bought a {object} at the {place}, {S2} gave it to",
    "That morning, {both} were working at the {place}. {S2} brought a {object} to",
    "When {both} visited the {place}, {S2} sent a {object} to",
    "After lunch, {both} went back to the {place}. {S2} handed a {object} to",
    "Then, {both} had a good time at the {place}, and afterwards {S2} gave a {object} to",
)
_ORDERS = {"first": "{S1} and {IO}", "second": "{IO} and {S1}"}
_NAME_SLOTS = ("subject", "indirect_object", "twin_s1", "twin_io", "twin_s2")


class IOI(Task):
    """The name that is not repeated."""

    name = "ioi"
    summary = "Name the person who is not repeated: 'When Mary and John went to the store, John gave a ring to'."
    mechanisms = frozenset({"induction", "copying"})
    strata = ("position",)
    compounds = {"names": ("subject", "indirect_object")}
    causal = ("position", "subject")
    held_out = (TEMPLATE, *_NAME_SLOTS)

    def domains(self, encoder: Encoder) -> Domains:
        return {
            TEMPLATE: _TEMPLATES,
            "position": tuple(_ORDERS),  # of the repeated name
            "place": encoder.equally_long(PLACES),
            "object": encoder.equally_long(OBJECTS),
            **dict.fromkeys(_NAME_SLOTS, encoder.equally_long(NAMES)),
        }

    def render(self, values: Values, encoder: Encoder) -> Pair | None:
        subject, indirect_object, twin_s1, twin_io, twin_s2 = names = [values[slot] for slot in _NAME_SLOTS]
        if len(set(names)) < len(names):
            return None
        clean, positions = _with_names(values, subject, indirect_object, subject)
        twin, _ = _with_names(values, twin_s1, twin_io, twin_s2)
        return Pair(
            clean, twin, (indirect_object,), (subject,), positions={k: positions[k] for k in ("s1", "io", "s2")}
        )

    def other_twins(self, values: Values) -> Mapping[str, str]:
        """The other name is repeated, so the twin has the opposite answer, where the usual one has none."""
        subject, indirect_object = values["subject"], values["indirect_object"]
        return {"swapped": _with_names(values, subject, indirect_object, indirect_object)[0]}

    def source_for(self, base: Values, variable: str) -> Values:
        """Only the variable points at the base's other name: by its place, or by being that name."""
        if variable == "position":
            return {"position": _other_position(base)}
        return {"position": base["position"], "subject": base["indirect_object"]}

    def interchanged(self, base: Values, changes: Values) -> Values:
        """The names stay where they are, and the other one is repeated."""
        swapped = {"subject": base["indirect_object"], "indirect_object": base["subject"]}
        return {**base, **swapped, "position": _other_position(base)}


def _with_names(values: Values, s1: str, io: str, s2: str) -> tuple[str, dict[str, Character]]:
    template = values[TEMPLATE].replace("{both}", _ORDERS[values["position"]])
    return fill(template, {**values, "S1": s1, "IO": io, "S2": s2})


def _other_position(values: Values) -> str:
    return next(position for position in _ORDERS if position != values["position"])
