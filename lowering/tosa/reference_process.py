"""The program that `ReferenceModel` starts."""

import numpy as np

from ir.child_process import Arrays, serve


def _run(request: Arrays) -> Arrays:
    from tosa_tools import tosa_reference_model as reference  # late: it prints

    flatbuffer, *inputs = request
    outputs, status = reference.run(flatbuffer.tobytes(), inputs)
    return [np.array(status.name), *outputs]


if __name__ == "__main__":
    serve(_run)
