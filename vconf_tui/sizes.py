"""Sizes as admins type them."""

import re

from engine.samples import Resource

_MIB_PER_UNIT = {"": 1, "m": 1, "g": 1024, "t": 1024**2}
_MEMORY = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(?:([mgt])(?:i?b)?)?", re.ASCII)


def parse_size(resource: Resource, text: str) -> int:
    """Memory is in MiB unless it has a unit: "1536", "1536m" and "1.5 GiB" are the same."""
    text = text.strip().lower()
    if resource is not Resource.MEMORY:
        if not re.fullmatch(r"\d{1,9}", text, re.ASCII) or int(text) < 1:
            raise ValueError("expected a whole number, 1 or more")
        return int(text)
    match = _MEMORY.fullmatch(text)
    # "1.024" may be a thousand or a gigabyte, but is not one MiB.
    if match is None or ("." in match[1] and match[2] in (None, "m")):
        raise ValueError("expected a size such as 1536, 1536M or 1.5G")
    return round(float(match[1]) * _MIB_PER_UNIT[match[2] or ""])
