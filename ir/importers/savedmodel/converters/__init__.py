"""One function for each TensorFlow op: from its context and operands to its results."""

from ir.importers.savedmodel.converters.elementwise import ELEMENTWISE
from ir.importers.savedmodel.converters.layers import LAYERS
from ir.importers.savedmodel.converters.lists import LISTS
from ir.importers.savedmodel.converters.movement import MOVEMENT
from ir.importers.savedmodel.converters.reductions import REDUCTIONS
from ir.importers.savedmodel.converters.resizing import RESIZING
from ir.importers.savedmodel.converters.sources import READS, SOURCES, WRITES

__all__ = ["CONVERTERS", "LISTS", "WRITES"]

CONVERTERS = (
    ELEMENTWISE | LAYERS | LISTS | MOVEMENT | READS | REDUCTIONS | RESIZING | SOURCES | WRITES
)
