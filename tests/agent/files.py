"""Images and PDFs as MCP content blocks."""

import base64
import io
import random

import pypdf
from PIL import Image


def encoded(raw):
    return base64.b64encode(raw).decode()


def picture(width, height, format="PNG", noise=False):
    if noise:
        image = Image.frombytes("RGB", (width, height), random.Random(0).randbytes(width * height * 3))
    else:
        image = Image.new("L", (width, height))
    image.save(file := io.BytesIO(), format)
    return file.getvalue()


def pdf(pages, password=None):
    writer = pypdf.PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(72, 72)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def mcp_image(*size, **options):
    return {"type": "image", "mimeType": "image/png", "data": encoded(picture(*size, **options))}


def mcp_resource(media_type, raw):
    return {"type": "resource", "resource": {"uri": "file:///a", "mimeType": media_type, "blob": encoded(raw)}}
