"""The option per_channel_inputs: a scale and an offset for each channel of an input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.types import Array
from quant.measure.samples import Sample, Subset, Transformed, fed_names
from tosaq.runtime.artifact import normalized

ChannelScales = Mapping[str, Mapping[str, list[float]]]
"""By input, the fields `channel_scales` and `channel_offsets` of its port in the report."""


def measure_channel_scales(graph: Graph, names: Sequence[str], samples: Subset) -> ChannelScales:
    """Such that each channel's calibration values span -1 to 1."""
    fed, found = fed_names(graph), {}
    for name in names:
        if name not in fed:
            detail = f"per_channel_inputs names {name!r}, but the inputs to feed are {fed}."
            raise TosaqError("invalid_options", detail)
        if not samples:
            detail = (
                f"The scales of the channels of {name!r} come from calibration data: send some."
            )
            raise TosaqError("calibration_required", detail)
        ends = np.array([_ends(samples.source[row][fed.index(name)]) for row in samples.rows])
        low, high = ends[:, 0].min(0), ends[:, 1].max(0)
        half = np.where(high > low, (high - low) / 2, np.maximum(np.abs(high), 1))
        found[name] = {
            "channel_scales": half.tolist(),
            "channel_offsets": ((low + high) / 2).tolist(),
        }
    return found


def _ends(x: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1] if x.ndim else 1)
    return np.array([rows.min(0), rows.max(0)], float)


def with_channel_scales(samples: Subset, graph: Graph, scales: ChannelScales) -> Subset:
    """The samples as the graph takes them, once its inputs' channels are scaled."""
    fed = fed_names(graph)

    def scaled(sample: Sample) -> Sample:
        return [normalized(x, scales.get(name, {})) for name, x in zip(fed, sample, strict=True)]

    return replace(samples, source=Transformed(samples.source, scaled)) if scales else samples
