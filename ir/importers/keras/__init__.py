"""Keras files. Keras builds the model from a checked configuration, and exports a SavedModel."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ir.limits import Limits


def export(path: Path, folder: Path, limits: Limits) -> None:
    """Writes a SavedModel into `folder`, from an .h5 file or an unpacked .keras file."""
    from ir.importers.keras.loading import load  # late: these load TensorFlow
    from ir.importers.keras.tracing import save

    # Keras keeps its name counters, default types and scopes by thread. In a new one, the caller's
    # are neither read nor changed, and so the same file always gives the same graph.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: save(load(path, limits, folder), folder)).result()
