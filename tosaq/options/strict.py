"""The base of every group of options: unknown names are refused, and the nearest is offered."""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_name(cls, given: Any) -> Any:
        for name in given if isinstance(given, Mapping) else ():
            if name not in cls.model_fields:
                (near,) = difflib.get_close_matches(str(name), cls.model_fields, 1, cutoff=0)
                raise ValueError(f"unknown option {name!r}; did you mean {near!r}?")
        return given
