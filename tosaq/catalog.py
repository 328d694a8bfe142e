"""What this version can do, read from the code that does it."""

from typing import Any

from ir.importers import savedmodel, tflite
from tosaq.stages.pipeline import registry


def describe_passes() -> dict[str, Any]:
    fields = ("name", "priority", "summary", "required", "applies_to")
    passes = sorted(registry().passes.values(), key=lambda each: each.priority)
    return {
        "passes": [{field: getattr(each, field) for field in fields} for each in passes],
        "pipelines": {k: [each.name for each in v] for k, v in registry().pipelines.items()},
    }


def describe_ops() -> dict[str, list[str]]:
    return {"tensorflow": list(savedmodel.SUPPORTED_OPS), "tflite": list(tflite.SUPPORTED_OPS)}
