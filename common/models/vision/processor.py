"""A model's own processor, and which image each of the negative token ids stands for."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from ...errors import InputError, unknown
from ...units.images import MOST_TOKENS, Box, Picture, first_token_of, tokens_for
from ..quiet import quiet

Options = Mapping[str, Any]

_SET_BY_US = ("return_tensors", "device", "data_format", "input_data_format", "return_row_col_info")


def _none_given() -> Any:
    raise InputError("Images need the model's processor. Give it in place of the tokenizer, as tokenizer=processor.")


class Processor:
    """It is loaded when the first image comes, so that prompts of text need none of its libraries."""

    def __init__(self) -> None:
        self.load: Callable[[], Any] = _none_given
        self._images: dict[int, tuple[Picture, Options]] = {}

    def follow(self, other: "Processor") -> None:
        """Know the images that another model's processor knows, so that the same tokens serve both models."""
        self.load, self._images = lambda: other.own, other._images

    @cached_property
    def own(self) -> Any:
        try:
            with quiet():
                return self.load()
        except InputError:
            raise
        except ImportError as error:
            raise InputError(
                "The model's processor needs a library that is not installed. Install circuit-assay[images]. "
                f"({' '.join(str(error).split())[:100]})"
            ) from error
        except Exception as error:
            fault = str(error).strip().partition("\n")[0][:200]
            raise InputError(f"The model's processor does not load ({fault}). Save it beside the model.") from error

    @property
    def of_images(self) -> Any:
        return getattr(self.own, "image_processor", self.own)

    def tokens(self, picture: Picture, options: Options, count: int) -> range:
        """Return the ids of the image's tokens, by which it is known from now on."""
        if count > MOST_TOKENS:
            raise InputError(f"An image makes {count:,} tokens; the limit is {MOST_TOKENS:,}. Scale it down.")
        tokens = tokens_for(json.dumps([picture.digest, options], sort_keys=True), count)
        self._images.setdefault(tokens[0], (picture, options))
        return tokens

    def image_of(self, token: int) -> tuple[Picture, Options]:
        return self._images[first_token_of(token)]

    def prepared(self, picture: Picture, options: Options, **others: Any) -> Any:
        """Transformers ignores an option that it does not know, so a misspelt one is refused here."""
        known = [name for name in self.of_images.valid_kwargs.__annotations__ if name not in _SET_BY_US]
        for name in options.keys() - known:
            raise InputError(f"--processor-option: {unknown('option', name, known)}")
        image = picture.read()
        try:
            with quiet():
                return self.own(images=[image], return_tensors="pt", **options, **others)
        except Exception as error:  # each processor has its own
            size, remedy = " by ".join(map(str, image.size)), "--processor-option" if options else "the image"
            raise InputError(
                f"The model's processor refuses an image of {size} pixels: {error} Check {remedy}."
            ) from error

    def seen(self, picture: Picture, options: Options) -> Box:
        """Return the part of the image that the model gets. Padding makes it larger, and cropping smaller."""

        def setting(name: str) -> Any:
            value = options.get(name, getattr(self.of_images, name, None))
            return dict(value) if name.endswith("size") and not isinstance(value, int | None) else value

        width, height = shown = picture.size
        if setting("do_pad") and hasattr(self.of_images, "pad_to_square"):
            shown = (max(shown),) * 2
        across, down = map(float, shown)
        if setting("do_center_crop"):
            size, crop = setting("size") if setting("do_resize") else {}, setting("crop_size")
            size = {"shortest_edge": size} if isinstance(size, int) else size
            crop = {"width": crop, "height": crop} if isinstance(crop, int) else crop
            scale = (size.get("shortest_edge") or min(shown)) / min(shown)
            across *= crop["width"] / (size.get("width") or across * scale)
            down *= crop["height"] / (size.get("height") or down * scale)
        return Box((width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2)
