"""Fourier transforms, and what is done with their complex results."""

import numpy as np

from tests.tflite_cases.sketch import Case


def spectrum(rows):
    def draw(s):
        def on_complex(kind, *operands):
            return s.file.op(kind, *operands, dtype="complex64")

        z = on_complex("RFFT2D", s.x((2, 3, 12)), np.int32([rows, 16]))
        turn = s.file.constant(np.exp(1j * s.normal(9)).astype("complex64"))
        z = on_complex("MUL", on_complex("RESHAPE", z, np.int32([-1, 9])), turn)
        return [s.op(kind, z) for kind in ("COMPLEX_ABS", "REAL", "IMAG")]

    return Case(draw)


CASES = {"rfft2d_of_one_row": spectrum(1), "rfft2d": spectrum(4)}
