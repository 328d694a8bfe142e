"""One consumer of our models: what it refuses, what is cheap on it, and the rewrites it needs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ir.capabilities import Capabilities
from lowering.tosa.dialect import Tosa


@dataclass(frozen=True)
class Target:
    """The defaults describe any TOSA 1.0 consumer. Conversions ask these fields, never the name."""

    name: str
    accelerator: str | None = None  # Vela's name for it, if Vela compiles for it
    capabilities: Capabilities = field(default_factory=Capabilities)

    # Limits. `problems` says why the target cannot run an op that is valid TOSA.
    problems: Callable[["Target", Tosa], Iterable[str]] = lambda target, op: ()
    has_floats: bool = True
    has_truth_values: bool = True
    has_gather: bool = True
    has_any_resize: bool = True  # or only nearest, by 2, 4 or 8
    has_int16_tables: bool = True  # or they are used only where int16 was asked for
    most_stride: float = math.inf  # of a convolution, and of a pool that pads
    most_transposed_stride: float = math.inf  # and equal along both axes, if it is limited
    reverses_channels: bool = True
    argmax_takes_any_axis: bool = True

    # Costs, and the forms that its compiler needs.
    unrolls_loops: bool = False
    reduces_channels_only: bool = False  # other reductions are cheaper as convolutions
    fuses_rescales: bool = False  # with a neighbour, if they are plain and have one reader
    equal_factors_fit_int16: bool = False  # or the rescales before a sum are not fused


TOSA = Target("tosa")
