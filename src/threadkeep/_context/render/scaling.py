"""Scales an image down. The same bytes and limits always give the same image."""

import hashlib
import io
import threading
from collections import OrderedDict
from typing import TYPE_CHECKING

from threadkeep._providers.parts import image_type

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 70_000_000
"""A larger image is not decoded, since a file of a few kilobytes can claim gigabytes."""

_JPEG_SAVING = 4  # a JPEG is decoded at a fraction of its size
_QUALITY = 85
_SHRINK = 0.7
_LEAST_SIDE = 64
_KEPT_BYTES = 128 * 2**20
_KEPT_IMAGES = 1024

# A server opens the session anew for each request, so results are kept for the whole process.
_recent: OrderedDict[tuple[bytes, int, int], bytes | None] = OrderedDict()
_lock = threading.Lock()


def work_of(data: bytes, size: tuple[int, int]) -> int:
    """What decoding an image of this size costs, in pixels."""
    return size[0] * size[1] // (_JPEG_SAVING if image_type(data) == "image/jpeg" else 1)


def scaled(data: bytes, side: int, most_bytes: int) -> bytes | None:
    """The image within both limits, as PNG or JPEG. None if it is damaged or cannot be so small."""
    key = hashlib.sha256(data).digest(), side, most_bytes
    with _lock:
        if key in _recent:
            _recent.move_to_end(key)
            return _recent[key]
    try:
        result = _encode(_decode(data, side), image_type(data) != "image/jpeg", most_bytes)
    except MemoryError:
        raise  # says nothing of the image, and a note in its place would move the prefix
    except Exception:  # noqa: BLE001 (Pillow's errors for a damaged file share no base)
        result = None
    with _lock:
        _recent[key] = result
        while (
            len(_recent) > _KEPT_IMAGES
            or sum(map(len, filter(None, _recent.values()))) > _KEPT_BYTES
        ):
            _recent.popitem(last=False)
    return result


def _decode(data: bytes, side: int) -> "Image":
    from PIL import Image, ImageOps
    from PIL.JpegImagePlugin import JpegImageFile

    image: Image.Image
    if image_type(data) == "image/jpeg":
        image = JpegImageFile(io.BytesIO(data))  # Image.open() refuses a large photograph
        share = min(side / max(image.size), 1)
        image.draft(None, (max(int(image.width * share), 1), max(int(image.height * share), 1)))
    else:
        image = Image.open(io.BytesIO(data), formats=("PNG", "GIF", "WEBP"))
    if image.mode.startswith("I"):  # 16-bit grey, which a conversion would clip to white
        image = image.point(lambda level: level / 256).convert("L")
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    ImageOps.exif_transpose(image, in_place=True)
    image.info.clear()
    return image


def _encode(image: "Image", lossless: bool, most_bytes: int) -> bytes | None:
    from PIL import Image

    if lossless:  # keeps a screenshot's text sharp
        image.save(file := io.BytesIO(), "PNG", compress_level=3)
        if file.tell() <= most_bytes:
            return file.getvalue()
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    while True:
        image.save(file := io.BytesIO(), "JPEG", quality=_QUALITY)
        if file.tell() <= most_bytes:
            return file.getvalue()
        if (side := int(max(image.size) * _SHRINK)) < _LEAST_SIDE:
            return None
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
