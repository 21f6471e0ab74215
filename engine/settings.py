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

_UNIT_SECONDS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([a-z]*) ?")


def parse_duration_s(text: str) -> float:
    """ "90s", "1.5 min" and "1m30s" are all 90. A bare number is seconds."""
    lowered = text.strip().lower()
    parts = _DURATION_PART.findall(lowered)
    unitless_among_others = len(parts) > 1 and any(not unit for _, unit in parts)
    unknown_unit = any(unit not in _UNIT_SECONDS for _, unit in parts)
    if not parts or _DURATION_PART.sub("", lowered) or unitless_among_others or unknown_unit:
        raise ValueError('expected a duration such as "60s", "5m" or "2h"')
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)


def suggestion(word: str, choices: list[str]) -> str:
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(choices)}"


def _seconds(value: object) -> object:
    return parse_duration_s(value) if isinstance(value, str) else value


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _beside_profile(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
SecondsOrZero = Annotated[float, BeforeValidator(_seconds), Field(ge=0)]
AnyCase = BeforeValidator(_lowered)  # for keywords: Annotated[Literal["xen"], AnyCase]
ProfilePath = Annotated[Path, AfterValidator(_beside_profile)]
CommandLine = Annotated[tuple[str, ...], Field(min_length=1)]


class Section(BaseModel):
    """A table of the profile. Keys take any letter case; an unknown one is refused."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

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
                raise ValueError(f"unknown key {typed_key!r}; {suggestion(key, list(fields))}")
            if key in tidy:
                raise ValueError(f"the key {key!r} is given twice")
            # pydantic would read `true` as the number 1.
            if isinstance(value, bool) and "bool" not in str(fields[key].annotation):
                raise ValueError(f"{key} takes a value, not true or false")
            tidy[key] = value
        return tidy
