"""Every op that the importer takes. A custom op goes by its own name."""

from ir.importers.tflite import (
    control,
    elementwise,
    layers,
    lookups,
    recurrent,
    shapes,
    slices,
    stablehlo,
)

CONVERTERS = {
    **control.CONVERTERS,
    **elementwise.CONVERTERS,
    **layers.CONVERTERS,
    **lookups.CONVERTERS,
    **recurrent.CONVERTERS,
    **shapes.CONVERTERS,
    **slices.CONVERTERS,
    **stablehlo.CONVERTERS,
}
SUPPORTED_OPS = sorted(CONVERTERS)
