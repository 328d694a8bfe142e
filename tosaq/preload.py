"""Importing this loads all that a job may need, so that forked jobs start at once."""

import gc
from importlib import import_module

from ir.importers.onnx.runtime import load_runtime
from lowering.tosa.executor import compile_kernels
from tosaq.pipeline import registry
from tosaq.report.tools import tool_versions
from tosaq.runtime.threads import native_pools

for name in (
    "tosaq.run",
    "tosaq.inspection",
    "ir.importers.savedmodel.reader",
    "ir.importers.savedmodel.import_check",
    "scipy.special",
):
    import_module(name)
load_runtime()
registry()
tool_versions()
native_pools()
compile_kernels()
gc.freeze()  # or each child's collections would copy every page of these modules
