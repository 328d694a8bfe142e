"""The report's `format_version` and `tools`."""

from functools import cache
from importlib import metadata

FORMAT_VERSION = 1
_TOOLS = ("tosaq", "tosa-tools", "ai-edge-litert", "numpy", "ethos-u-vela")


@cache
def tool_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _TOOLS}
