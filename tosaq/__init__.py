"""Quantizes TensorFlow and TFLite models to verified integer TOSA 1.0.

The names in `__all__` are the library. Every other module is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tosaq import shadowing as _shadowing  # noqa: F401  # first, as it checks the next imports

# isort: split
from ir.errors import TosaqError
from ir.limits import Limits
from tosaq.events import Event

if TYPE_CHECKING:
    from tosaq.options import Options
    from tosaq.pipeline import register_pass
    from tosaq.result import Result
    from tosaq.run import quantize
    from tosaq.runtime.model import load

__all__ = [
    "Event",
    "Limits",
    "Options",
    "Result",
    "TosaqError",
    "load",
    "quantize",
    "register_pass",
]

_LOADED_LATE = {
    "Options": "options",
    "Result": "result",
    "quantize": "run",
    "register_pass": "pipeline",
    "load": "runtime.model",
}


def __getattr__(name: str) -> Any:
    """Keeps the import quick for the command line and the API process."""
    if name not in _LOADED_LATE:
        raise AttributeError(f"module 'tosaq' has no attribute {name!r}")
    return getattr(import_module(f"tosaq.{_LOADED_LATE[name]}"), name)
