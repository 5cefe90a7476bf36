"""Bytes as text, however an editor or a spreadsheet saved them."""

import io
import logging

import chardet

from rlhp.errors import InputError

# Left to choose among all that it knows, chardet takes a few Western names in a table for another alphabet.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251")
log = logging.getLogger(__name__)


def decode_text(data: bytes, name: object) -> str:
    """Every line ends in a newline alone."""
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"{name} is not text. Check the path, or save it as UTF-8.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{name}, line {line}: a character is not {encoding}, as the rest is. Type it again, and save as UTF-8."
        ) from None
    if not data.isascii() and not encoding.lower().startswith("utf"):
        log.warning("%s was read as %s.", name, encoding)
    return text
