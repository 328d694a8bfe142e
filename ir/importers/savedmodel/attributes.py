"""Makes sure that no attribute which could change an op's result goes unread."""

from typing import Any

from ir.errors import Unsupported

_CANNOT_MATTER = {
    # Types that the operands tell, or that are all int32 here.
    *("dtype", "element_dtype", "index_type", "out_idx", "out_type", "output_type"),
    # Counts and shapes that the operands and results tell.
    *("element_shape", "element_shape_except0", "identical_element_shapes"),
    *("num_args", "num_elements", "num_split"),
    "align",  # of several diagonals, and we take only one
    "incompatible_shape_error",  # such shapes are refused
    "sorted",  # any order will do without it
}


class Attributes(dict[str, Any]):
    """A source op's attributes, which note what its converter reads."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self._read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return super().get(name, default)

    def excuse(self, *names: str) -> None:
        """For those that cannot matter in the form of the op that the converter has found."""
        self._read.update(names)

    def require_read(self, op: str) -> None:
        from ir.importers.savedmodel import protos  # late: it loads TensorFlow

        schema = protos.schema(op)
        for name, value in self.items():
            is_unread = name not in self._read and name not in _CANNOT_MATTER
            if is_unread and schema and not schema.goes_without_saying(name, value):
                raise Unsupported(f"its attribute {name} is {value!r}, which is not supported")
