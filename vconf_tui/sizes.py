"""Sizes as admins type them."""

import re

from engine.samples import Resource
from engine.settings import parse_memory_mib


def parse_size(resource: Resource, text: str) -> int:
    text = text.strip()
    if resource is not Resource.MEMORY:
        if not re.fullmatch(r"\d{1,9}", text, re.ASCII) or int(text) < 1:
            raise ValueError("expected a whole number, 1 or more")
        return int(text)
    return parse_memory_mib(text)
