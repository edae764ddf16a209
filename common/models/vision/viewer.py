"""How a decoder's processor writes an image into a text."""

from math import isqrt
from typing import Any

from ...units.images import Layout, Picture
from ...units.vision_families import VISION_FAMILIES
from .processor import Options, Processor


class ProcessorViewer:
    """The processor with the user's options."""

    def __init__(self, processor: Processor, options: Options, config: Any, tokenizer: Any) -> None:
        self._processor, self._options, family = processor, options, VISION_FAMILIES[config.model_type]

        def spelt(name: str) -> str:
            return str(tokenizer.convert_ids_to_tokens(getattr(config, name)))

        self.token: int = config.image_token_id
        self.placeholder = spelt(family.placeholder)
        self.opening = self.placeholder.join(map(spelt, family.around)) if family.around else self.placeholder
        self._by_size: dict[tuple[int, int], tuple[int, str, tuple[int, int] | None]] = {}

    @property
    def chat_template(self) -> str | None:
        own = self._processor.own.chat_template
        return own.get("default") if isinstance(own, dict) else own or None

    def layout(self, picture: Picture) -> Layout:
        """Images of one size are cut alike, so only the first goes through the processor."""
        if picture.size not in self._by_size:
            self._by_size[picture.size] = self._cut(picture)
        count, text, grid = self._by_size[picture.size]
        tokens = self._processor.tokens(picture, self._options, count)
        return Layout(picture, tokens, text, grid, self._processor.seen(picture, self._options))

    def _cut(self, picture: Picture) -> tuple[int, str, tuple[int, int] | None]:
        made = self._processor.prepared(
            picture, self._options, text=[self.placeholder], return_text_replacement_offsets=True
        )
        count, pixels = int((made["input_ids"] == self.token).sum()), made["pixel_values"]
        text = made["text_replacement_offsets"][0][0]["replacement"]
        if "image_grid_thw" in made:  # it counts patches, of which a square makes one token
            _, rows, columns = made["image_grid_thw"][0].tolist()
            merged = isqrt(rows * columns // count)
            return count, text, (rows // merged, columns // merged)
        is_one_square = pixels.shape[:-3].numel() == 1 and pixels.shape[-1] == pixels.shape[-2]
        is_whole = "pixel_attention_mask" not in made or bool(made["pixel_attention_mask"].all())
        side = isqrt(count)
        return count, text, (side, side) if is_one_square and is_whole and side**2 == count else None
