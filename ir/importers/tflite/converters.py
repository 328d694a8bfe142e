"""Every op that the importer takes. A custom op goes by its own name."""

from ir.importers.tflite import (
    control,
    elementwise,
    layers,
    lookups,
    recurrent,
    shapes,
    slices,
    spectral,
    stablehlo,
)

_ON_REALS = {
    **control.CONVERTERS,
    **elementwise.CONVERTERS,
    **layers.CONVERTERS,
    **lookups.CONVERTERS,
    **recurrent.CONVERTERS,
    **shapes.CONVERTERS,
    **slices.CONVERTERS,
    **stablehlo.CONVERTERS,
}
CONVERTERS = spectral.with_spectral_ops(_ON_REALS)
SUPPORTED_OPS = sorted(CONVERTERS)
