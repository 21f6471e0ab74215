"""Finds `models/` and `profiles/`, in a wheel or in a checkout."""

from pathlib import Path
from typing import Literal


def shipped_folder(name: Literal["models", "profiles"]) -> Path:
    package = Path(__file__).parent
    in_wheel = package / "data" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name
