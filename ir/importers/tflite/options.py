"""Makes sure that no option which could change an op's result goes unread."""

from typing import Any

import numpy as np

from ir.errors import Unsupported
from ir.importers.tflite.file import CALL_FIELDS

_CANNOT_MATTER = {
    # What the tensors tell.
    *("depthMultiplier", "inDataType", "outDataType", "outType", "outputType", "quantizedBiasType"),
    # How a kernel rounds on the way to the same real numbers.
    *("asymmetricQuantizeInputs", "potScaleInt16"),
    # Promises and checks.
    *("indicesAreSorted", "uniqueIndices", "validateIndices"),
    # A composite's subgraph is its whole meaning.
    *("compositeAttributes", "compositeAttributesFormat", "name", "version"),
    # The parser and the selection have read these.
    *(*CALL_FIELDS, "branchSubgraphIndices", "container", "sharedName"),
}


class Options:
    """An op's table of options, which notes the fields that its converter reads."""

    def __init__(self, table: Any) -> None:
        self._table = table
        self._read: set[str] = set()

    def __getattr__(self, field: str) -> Any:
        self._read.add(field)
        return getattr(self._table, field)

    def require_read(self) -> None:
        if self._table is None:
            return
        for field, default in vars(type(self._table)()).items():
            value = getattr(self._table, field)
            if field in self._read or field in _CANNOT_MATTER:
                continue
            if np.size(value) and not np.array_equal(value, default):
                shown = value if isinstance(value, int | float) else "set"
                raise Unsupported(f"its option {field} is {shown}, which is not supported")
