"""The decoders that read images. All their differences are here."""

from typing import NamedTuple


class VisionFamily(NamedTuple):
    """How a family marks an image in its text, and what its language model does with the image's tokens."""

    placeholder: str = "image_token_id"  # these name tokens in its config
    around: tuple[str, str] | None = None
    token_types: str | None = None  # the input that marks the image's tokens, if it treats them unlike the others
    has_grid: bool = False  # whether it takes each image's rows and columns, from which it works out positions
    stacks_images: bool = False  # whether the tower gives all images' features as one tensor
    feeds_later_layers: bool = False
    may_add_bos: bool = False  # to what its chat template writes


_QWEN = VisionFamily(
    around=("vision_start_token_id", "vision_end_token_id"), token_types="mm_token_type_ids", has_grid=True
)
VISION_FAMILIES = {
    "idefics3": VisionFamily(),
    "smolvlm": VisionFamily(),
    "llava": VisionFamily(may_add_bos=True),
    "gemma3": VisionFamily("boi_token_id", token_types="token_type_ids", stacks_images=True),
    "qwen2_5_vl": _QWEN,
    "qwen3_vl": _QWEN._replace(feeds_later_layers=True),
}
# Their language model is a whole one of another family, and is given the image's features as embeddings.
AS_EMBEDDINGS = frozenset(kind for kind, family in VISION_FAMILIES.items() if not family.token_types)
