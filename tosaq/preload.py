"""Importing this loads all that a job may need, so that forked jobs start at once."""

import gc
from importlib import import_module

from tosaq import pipeline, report, run

for name in ("ir.importers.savedmodel.reader", "scipy.special", "tosa_tools.tosa_reference_model"):
    import_module(name)
pipeline.registry()
report.tool_versions()
run.blas()
gc.freeze()  # or each child's collections would copy every page of these modules
