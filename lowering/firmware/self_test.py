"""The vectors by which firmware checks that the model gives the right codes on the board."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ir.types import Array
from lowering.firmware import c_text
from lowering.firmware.parts import Ports

Vector = tuple[Sequence[Array], Sequence[Array]]
"""What every input and every output stores in one call, states included."""


@dataclass(frozen=True)
class SelfTest:
    vectors: Sequence[Vector]
    expected_from: str = "model.tosa"  # what computed the outputs
    tolerance: int = 0  # in steps, for each code


def vector_fields(ports: Ports, test: SelfTest) -> dict[str, Any]:
    arrays, rows = [], []
    for number, vector in enumerate(test.vectors):
        lists = []
        for side, values in zip(("inputs", "outputs"), vector, strict=True):
            names = [f"vector_{number}_{side[:-1]}_{index}" for index in range(len(values))]
            for name, port, value in zip(names, ports[side], values, strict=True):
                stored = np.asarray(value).astype(port["dtype"], casting="same_kind")
                arrays.append(c_text.array(name, stored.reshape(port["shape"])))
            lists.append(f"{{{', '.join([*names, 'NULL'])}}}")
        rows.append(f"    {{{', '.join(lists)}}},\n")
    return {
        "expected_from": test.expected_from,
        "tolerance": test.tolerance,
        "vector_count": len(rows),
        "vector_arrays": "".join(arrays),
        "vector_rows": "".join(rows),
    }
