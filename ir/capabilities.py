"""What a target allows the quantizer, as plain data that `lowering` gives and `quant` reads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ir.graph import Op
from ir.ops import Pointwise


@dataclass(frozen=True)
class Capabilities:
    """The defaults allow everything that TOSA does."""

    # Whether an op may read and write int16 codes. The entry of its nearest base class decides.
    int16_ops: Mapping[type[Op], bool] = field(default_factory=dict)
    # Of the ops ruled out there, those that do run in int16 if a goal needs it.
    int16_on_request: tuple[type[Op], ...] = (Pointwise,)
    # A layer's sum is left at int16 only where that is cheap: for these readers, up to this size.
    wide_sum_readers: tuple[type[Op], ...] = (Op,)
    most_wide_sum_elements: float = math.inf
    # Whether the insides of any elementwise formula are int16, or only those of cells and norms.
    keeps_formulas_wide: bool = True
    # Ops that cannot give a wider type than they read.
    uniform_ops: tuple[type[Op], ...] = ()
    # The (scale, zero point) that an op's result must have, by its kind and dtype.
    fixed_types: Mapping[tuple[type[Op], str], tuple[float, int]] = field(default_factory=dict)
    # Whether a comparison can stand alone, outside a table.
    has_truth_values: bool = True
    # Of the bias of a layer that reads int16.
    bias_bits: int = 48

    def takes_int16(self, op: Op) -> bool:
        return next((self.int16_ops[k] for k in type(op).__mro__ if k in self.int16_ops), True)
