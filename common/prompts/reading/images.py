"""The images that a prompt file names. They are local files, and no address is ever fetched."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import catch_warnings

from ...errors import InputError
from ...files.tables import Row
from ...units.images import Box, Picture
from ..pairs import Pair

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_COLUMNS = ("image", "corrupt_image")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff")
IN_MEMORY = "<an image in memory>"  # what a result stores in such a cell
MOST_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")  # for some others Pillow would start another program
_ADDRESS = re.compile(r"\s*([a-z][a-z\d+.-]+://|data:)", re.IGNORECASE)


def with_pictures(rows: Sequence[Row], folder: Path) -> list[Row]:
    """Put pictures in place of the cells that name them, by paths from this folder. None is opened yet."""
    known: dict[object, Picture] = {}

    def picture(cell: Any, name: str, where: str) -> Picture:
        where = f"{where}, column {name}"
        if is_image(cell):
            return known.get(id(cell)) or known.setdefault(id(cell), Picture(None, _held(cell, where)))
        if cell == IN_MEMORY:
            raise InputError(f"{where}: the image was given in memory, and a result holds none. Repeat it from Python.")
        if not (isinstance(cell, str) and cell.strip()):
            raise InputError(f"{where} is empty or no path. Give each row one image, as a file or a PIL image.")
        if _ADDRESS.match(cell):
            raise InputError(f"{where} is an address, and nothing is fetched. Download the image, and give its path.")
        # A file that was written on Windows has backslashes.
        file = str(folder / Path(cell.strip().replace("\\", "/")).expanduser())
        return known.setdefault(file, Picture(file, partial(_from_file, file, where)))

    used = [name for name in IMAGE_COLUMNS if any(row.get(name) not in (None, "") for _, row in rows)]
    if used == ["corrupt_image"]:
        raise InputError(f"{rows[0][0]} has a corrupt_image and no image. Add the column image.")
    others = ((where, {name: cell for name, cell in row.items() if name not in IMAGE_COLUMNS}) for where, row in rows)
    return [
        (where, own | {name: picture(row.get(name), name, where) for name in used})
        for (where, own), (_, row) in zip(others, rows, strict=True)
    ]


def is_image(cell: object) -> bool:
    return type(cell).__module__.startswith("PIL.") and hasattr(cell, "getbands")  # Pillow is not imported to find out


def image_files(pairs: Iterable[Pair]) -> list[str]:
    return list(dict.fromkeys(picture.file for pair in pairs for picture in pair.pictures if picture.file))


def check_pictures(pairs: Sequence[Pair]) -> None:
    """Read every image once, so that a broken one is refused before the model is loaded."""
    for pair in pairs:
        (width, height), _ = [picture.size for picture in pair.pictures] or [(0, 0)] * 2
        for label, box in ((label, box) for label, box in pair.positions.items() if isinstance(box, Box)):
            if not pair.pictures:
                raise InputError(f"{pair.where}: position '{label}' is a box, and the row has no image. Add one.")
            if box.right > width or box.bottom > height:
                raise InputError(
                    f"{pair.where}: the box '{label}' reaches past its image of {width} by {height} pixels. Give its "
                    "left, top, right and bottom edges."
                )


def _from_file(file: str, where: str) -> "Image":
    from PIL import Image

    # Unlike Path's, this takes a text that is too long to be a path.
    if not os.path.isfile(file):  # noqa: PTH113
        raise InputError(
            f"{where}: there is no file {file}. A path counts from the prompt file's folder. If the column holds no "
            "images, rename it."
        )
    try:
        with catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
            return _upright(image, f"{where}: {file}")
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(f"{where}: {file}") from error
    except Exception as error:  # each of Pillow's decoders has its own
        raise InputError(f"{where}: {file} is broken, or is none of {', '.join(_FORMATS)} ({error}).") from error


def _held(image: "Image", where: str) -> "partial[Image]":
    """The user may go on to draw on the image, so a copy is kept."""
    try:
        return partial(_upright, _upright(image, where), where)
    except OSError as error:
        raise InputError(f"{where}: the image is broken ({error}).") from error


def _upright(image: "Image", what: str) -> "Image":
    """As in Transformers' `load_image`, an EXIF rotation is applied and transparency is dropped."""
    from PIL import ImageOps

    if image.width * image.height > MOST_PIXELS:
        raise _too_large(what)
    return ImageOps.exif_transpose(image).convert("RGB")


def _too_large(what: str) -> InputError:
    return InputError(f"{what} has more than the limit of {MOST_PIXELS:,} pixels. Scale it down.")
