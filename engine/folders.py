"""Folders that a long run writes its results to."""

import tempfile
from pathlib import Path

from engine.errors import InputError


def prepare_folder(folder: Path) -> None:
    """Call it before the run, so that the run is not wasted."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
