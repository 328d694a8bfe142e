"""What this version can do, read from the code that does it."""

from typing import Any

from tosaq.formats import FORMATS
from tosaq.pipeline import registry


def describe_passes() -> dict[str, Any]:
    fields = ("name", "priority", "summary", "required", "applies_to")
    passes = sorted(registry().passes.values(), key=lambda each: each.priority)
    return {
        "passes": [{field: getattr(each, field) for field in fields} for each in passes],
        "pipelines": {k: [each.name for each in v] for k, v in registry().pipelines.items()},
    }


def describe_ops() -> dict[str, list[str]]:
    return {key: list(ops) for kind in FORMATS for key, ops in kind.supported_ops.items()}
