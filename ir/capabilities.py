"""What a target allows the quantizer, as plain data that `lowering` gives and `quant` reads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ir.graph import Op


@dataclass(frozen=True)
class Capabilities:
    """The defaults allow everything that TOSA does."""

    # Whether an op may read and write int16 codes. The entry of its nearest base class decides.
    int16_ops: Mapping[type[Op], bool] = field(default_factory=dict)
    # A layer's sum is left at int16 only where that is cheap: for these readers, up to this size.
    wide_sum_readers: tuple[type[Op], ...] = (Op,)
    most_wide_sum_elements: float = math.inf

    def takes_int16(self, op: Op) -> bool:
        return next((self.int16_ops[k] for k in type(op).__mro__ if k in self.int16_ops), True)
