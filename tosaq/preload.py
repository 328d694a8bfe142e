"""Importing this loads all that a job may need, so that forked jobs start at once."""

import gc
from importlib import import_module

from tosaq import pipeline, report, threads

for name in ("tosaq.run", "ir.importers.savedmodel.reader", "scipy.special"):
    import_module(name)
pipeline.registry()
report.tool_versions()
threads.native_pools()
gc.freeze()  # or each child's collections would copy every page of these modules
