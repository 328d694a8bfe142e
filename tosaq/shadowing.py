"""Our internal packages have short names, which a user's own files can hide."""

from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("ir", "quant", "lowering")


def refuse_if_hidden() -> None:
    for name in _PACKAGES:
        ours, found = Path(__file__).parent.with_name(name) / "__init__.py", find_spec(name)
        if found and found.origin and Path(found.origin).resolve() != ours.resolve():
            raise ImportError(
                f"{found.origin} hides tosaq's own package {name!r}. Rename it, or run Python "
                "from another folder."
            )


refuse_if_hidden()
