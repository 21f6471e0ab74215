"""Building blocks of the profile's sections."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

MOST_CHOICES_LISTED = 50
LONGEST_S = 100 * 365 * 86400.0

_UNIT_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([a-z]*) ?", re.ASCII)
_UNIT_MIB = {"": 1, "m": 1, "g": 1024, "t": 1024**2}
_MEMORY = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(?:([mgt])(?:i?b)?)?", re.ASCII)


def parse_duration_s(text: str) -> float:
    """ "90s", "1.5 min" and "1m30s" are all 90. A bare number is seconds."""
    lowered = text.strip().lower()
    parts = _DURATION_PART.findall(lowered)
    unitless_among_others = len(parts) > 1 and any(not unit for _, unit in parts)
    unknown_unit = any(unit not in _UNIT_SECONDS for _, unit in parts)
    if not parts or _DURATION_PART.sub("", lowered) or unitless_among_others or unknown_unit:
        raise ValueError('expected a duration such as "60s", "5m" or "2h"')
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)


def parse_memory_mib(text: str) -> int:
    """Memory is in MiB unless it has a unit: "1536", "1536m" and "1.5 GiB" are the same."""
    match = _MEMORY.fullmatch(text.strip().lower())
    # "1.024" may be a thousand or a gigabyte, but is not one MiB.
    if match is None or ("." in match[1] and match[2] in (None, "m")):
        raise ValueError("expected a size such as 1536, 1536M or 1.5G")
    return round(float(match[1]) * _UNIT_MIB[match[2] or ""])


def suggestion(word: str, choices: list[str]) -> str:
    same_letters = [each for each in choices if each.casefold() == word.casefold()]
    nearest = same_letters or difflib.get_close_matches(word[:100], choices, n=1, cutoff=0.5)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    listable = 0 < len(choices) <= MOST_CHOICES_LISTED
    return f"expected one of {', '.join(choices)}" if listable else "check its spelling"


def _seconds(value: object) -> object:
    return parse_duration_s(value) if isinstance(value, str) else value


def _milliseconds(value: object) -> object:
    has_unit = isinstance(value, str) and value.strip()[-1:].isalpha()
    return 1000 * parse_duration_s(str(value)) if has_unit else value


def _mebibytes(value: object) -> object:
    return parse_memory_mib(value) if isinstance(value, str) else value


def _words(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('expected a list such as ["program", "argument"]')
    if isinstance(value, list) and any("\0" in str(word) for word in value):
        raise ValueError("a command cannot hold a NUL character")
    return value


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _beside_profile(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    try:
        return folder / path.expanduser()
    except RuntimeError as error:
        raise ValueError(f"no home folder is known for {path.parts[0]}") from error


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=LONGEST_S)]
SecondsOrZero = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=LONGEST_S)]
Milliseconds = Annotated[float, BeforeValidator(_milliseconds)]
MemoryUnits = BeforeValidator(_mebibytes)
Mebibytes = Annotated[int, MemoryUnits]
AnyCase = BeforeValidator(_lowered)  # for keywords: Annotated[Literal["xen"], AnyCase]
ProfilePath = Annotated[Path, AfterValidator(_beside_profile)]
CommandLine = Annotated[tuple[str, ...], BeforeValidator(_words), Field(min_length=1)]


class UnknownKeyError(ValueError):
    def __init__(self, key: str, hint: str) -> None:
        super().__init__(f"unknown key {key!r:.60}; {hint}")
        self.key = key


class Section(BaseModel):
    """A table of the profile. Keys take any letter case; an unknown one is refused."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def hint(cls, unknown_key: str, value: object) -> str:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        return suggestion(unknown_key, keys)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        tidy = {}
        for typed_key, value in table.items():
            key = typed_key.lower().replace("-", "_")
            if key not in fields:
                raise UnknownKeyError(typed_key, cls.hint(key, value))
            if key in tidy:
                raise ValueError(f"the key {key!r} is given twice")
            # pydantic would read `true` as the number 1.
            if isinstance(value, bool) and "bool" not in str(fields[key].annotation):
                raise ValueError(f"{key} takes a value, not true or false")
            tidy[key] = value
        return tidy
