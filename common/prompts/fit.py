"""Whether a pair is of the kind that a model reads, and which of a classifier's labels an answer names."""

import re

from ..errors import InputError
from ..units.interface import Interface
from .numerals import whole_number
from .pairs import Pair

MASK_AS_TYPED = re.compile(r"\[mask\]|<mask>", re.IGNORECASE)  # so that one file serves BERT and RoBERTa
_LABELS_LISTED = 40


def check_fit(pair: Pair, model: Interface) -> None:
    if pair.pictures and not model.reads_images:
        raise InputError(
            f"{pair.where} has an image, and {model.name} is given none. Images are read by SmolVLM, LLaVA, Gemma 3, "
            "Qwen2.5-VL, Qwen3-VL and ViT. If the column holds no images, rename it."
        )
    if not model.reads_text and (pair.clean or pair.twin or not pair.pictures):
        raise InputError(f"{pair.where}: {model.name} reads an image and no text. Give the column image, and no clean.")
    if pair.second_texts and not (model.is_encoder and model.reads_text):
        raise InputError(f"{pair.where} has a text_pair, which only an encoder of text reads. Join it to the prompt.")
    if model.is_encoder and (pair.messages or not isinstance(pair.clean, str) or not isinstance(pair.twin, str)):
        raise InputError(f"{pair.where}: {model.name} is an encoder, which reads plain text. Give no messages or ids.")
    for answer in (pair.answers + pair.wrong_answers + pair.counterfactual) if model.labels else ():
        label_number(answer, model, pair.where)
    for name, text in zip(("prompt", "twin"), pair.whole_texts, strict=True) if model.fills_mask else ():
        if (count := len(MASK_AS_TYPED.findall(text))) != 1:
            raise InputError(
                f"{pair.where}: the {name} has {count or 'no'} mask{'s' * bool(count)}, and {model.name} is scored at "
                "exactly one. Write [MASK] where the answer belongs."
            )


def label_number(answer: str | int, model: Interface, where: str) -> int:
    """An answer is a label's name in any letter case, one of the names that a label lists with commas, or a number."""
    name, labels = str(answer).strip(), model.labels
    readings = (
        lambda label: label == name,
        lambda label: label.casefold() == name.casefold(),
        lambda label: name.casefold() in map(str.strip, label.casefold().split(",")),
    )
    for is_meant in readings if isinstance(answer, str) else ():
        if len(found := [number for number, label in enumerate(labels) if is_meant(label)]) > 1:
            choices = "; ".join(f"{number} for '{labels[number]}'" for number in found)
            raise InputError(f"{where}: several labels of {model.name} are called '{name}'. Write {choices}.")
        if found:
            return found[0]
    if (number := whole_number(name)) is not None and 0 <= number < len(labels):
        return number
    nearest = sorted(labels, key=lambda label: name.casefold() not in label.casefold())[:_LABELS_LISTED]
    more = f"; and {len(labels) - len(nearest)} more, in its config's id2label" if labels[_LABELS_LISTED:] else ""
    shown = "; ".join(nearest if more else labels)
    raise InputError(f"{where}: {model.name} has no label '{name}'. Its labels are: {shown}{more}.")
