"""One consumer of our models: what it refuses, what is cheap on it, and the rewrites it needs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ir.capabilities import Capabilities
from ir.rewrite import Rule
from ir.types import Shape, TensorType
from lowering.tosa.dialect import Tosa


@dataclass(frozen=True)
class Target:
    """The defaults describe any TOSA 1.0 consumer. Conversions ask these fields, never the name."""

    name: str
    accelerator: str | None = None  # Vela's name for it, if Vela compiles for it
    capabilities: Capabilities = field(default_factory=Capabilities)

    # Limits that end in a refusal. `problems` says why the target cannot run a valid TOSA op.
    problems: Callable[["Target", Tosa], Iterable[str]] = lambda target, op: ()
    offers_cpu_fallback: bool = False  # as the way out of such a refusal

    # Limits that conversions work around where they can.
    has_floats: bool = True
    has_int4: bool = True
    has_truth_values: bool = True
    has_gather: bool = True
    has_any_resize: bool = True  # or only nearest, by 2, 4 or 8, of one image
    has_int16_tables: bool = True  # or they are used only where int16 was asked for
    has_any_shift: bool = True  # or only on int32, and one to the right always rounds
    has_division: bool = True
    has_narrowing_cast: bool = True  # from int32
    most_stride: float = math.inf  # of a convolution, and of a pool that pads
    takes_transpose: Callable[[TensorType, Shape], bool] = lambda type, order: True
    reverses_channels: bool = True
    argmax_takes_any_axis: bool = True

    # Costs, by which conversions choose among forms that are all valid.
    unrolls_loops: bool = False
    splits_transposed_convs: bool = False  # into plain ones, as Vela fuses no rescale with them
    reduces_channels_only: bool = False  # other reductions are cheaper as convolutions
    fuses_rescales: bool = False  # with a neighbour, if they are plain and have one reader
    equal_factors_fit_int16: bool = False  # or the rescales before a sum are not fused
    int32_is_slow: bool = False  # as a large tensor of it costs both cycles and SRAM
    pads_channels: bool = False  # to a multiple of 16, so that a lone channel costs as much
    affords_exact_gates: bool = False  # of an LSTM: sixty small ops each, in place of one table

    # Rules for the graph before it is calibrated, and for the quantized one before it is converted.
    early_rewrites: tuple[Rule, ...] = ()
    rewrites: tuple[Rule, ...] = ()


TOSA = Target("tosa", affords_exact_gates=True)
