"""Inspects and scales base64 images and PDFs. The libraries are imported on first use."""

from __future__ import annotations

import base64
from io import BytesIO
from typing import Any, NamedTuple

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP")  # all that the API accepts
MAX_PIXELS = 64_000_000  # the API's largest image; decoding one takes 256 MB
MAX_PNG = 2**20  # a scaled image that is larger than this as a PNG is a photo, and is sent as a JPEG


class Unusable(Exception):
    """An attachment cannot be sent. The message is the reason, for the model."""


class Picture(NamedTuple):
    """An encoded image."""

    data: str
    media_type: str
    width: int
    height: int

    @property
    def longest_side(self) -> int:
        return max(self.width, self.height)


def read_image(data: Any, decode: bool) -> Picture:
    """Read an image's real type and size. With `decode`, also check that its pixels are intact."""
    from PIL import Image

    try:
        raw = base64.b64decode(data)
        with Image.open(BytesIO(raw), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if decode:
                image.load()
                data = base64.b64encode(raw).decode()  # without the line breaks that some encoders add
            media_type = "image/jpeg" if image.format == "MPO" else f"image/{str(image.format).lower()}"
            return Picture(data, media_type, image.width, image.height)
    except Image.DecompressionBombError:
        raise Unusable(f"it has more than {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many types
        raise Unusable("it is not a valid JPEG, PNG, GIF or WebP image") from error


def scale_image(picture: Picture, side: int) -> Picture:
    """Encode an image again, with neither side longer than `side` pixels."""
    from PIL import Image, ImageOps

    try:
        with Image.open(BytesIO(base64.b64decode(picture.data)), formats=_FORMATS) as original:
            image = ImageOps.exif_transpose(original).convert("RGBA" if original.has_transparency_data else "RGB")
    except Exception as error:
        raise Unusable("it is damaged") from error
    image.thumbnail((side, side))
    encoded = BytesIO()
    media_type = "image/png"
    image.save(encoded, "PNG")
    if encoded.tell() > MAX_PNG:
        encoded = BytesIO()
        media_type = "image/jpeg"
        opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        opaque.convert("RGB").save(encoded, "JPEG")
    return Picture(base64.b64encode(encoded.getvalue()).decode(), media_type, image.width, image.height)


def count_pages(data: Any) -> int:
    """Count the pages of a PDF that the API can open."""
    from pypdf import PdfReader

    try:
        reader = PdfReader(BytesIO(base64.b64decode(data, validate=True)))
        pages = 0 if reader.is_encrypted else len(reader.pages)
    except Exception as error:  # pypdf raises many types for a damaged file
        raise Unusable("it is not a valid PDF") from error
    if not pages:
        raise Unusable("it is encrypted or has no pages")
    return pages
