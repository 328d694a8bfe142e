"""Importing this loads all that a job may need, so that forked jobs start at once."""

import gc
from importlib import import_module

from tosaq import pipeline, report

_MODULES = ("tosaq.run", "ir.importers.savedmodel.reader", "scipy.special")

for name in (*_MODULES, "tosa_tools.tosa_reference_model"):
    import_module(name)
pipeline.registry()
report.tool_versions()
gc.freeze()  # or each child's collections would copy every page of these modules
