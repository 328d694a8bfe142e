"""What the option `fixed_inputs` takes for an input."""

import json
import math
from typing import Annotated, Any

from pydantic import AfterValidator

_MOST_AXES = 8


def _is_numeric(value: Any, axes: int) -> bool:
    if isinstance(value, list):
        return axes > 0 and all(_is_numeric(each, axes - 1) for each in value)
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _as_numbers(value: Any) -> Any:
    """Flags and forms give text, such as `true` or `1, 3`."""
    if isinstance(value, str):
        try:
            items = json.loads(f"[{value.lower()}]")
        except (ValueError, RecursionError):
            items = [None]
        value = items[0] if len(items) == 1 else items
    value = value.tolist() if hasattr(value, "tolist") else value
    if not _is_numeric(value, _MOST_AXES):
        raise ValueError("it should be a number, true or false, or a list of those")
    return value


FixedValue = Annotated[Any, AfterValidator(_as_numbers)]
