"""Every choice of the quantizer, as plain data that can be printed and compared."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ir.capabilities import Capabilities
from ir.ops.affine import MOST_INT32_CODE
from ir.printer import spell
from ir.types import Array, Bounds, TensorType, quantized
from quant.plan.rules import Overrides

EVERYTHING = (-math.inf, math.inf)
INT16_HEADROOM = 2.0  # costs one bit of sixteen; without it, unseen samples lost up to 8 dB
# How many times the samples' own range a type may span for what they did not show. Those samples
# then keep 8 of int8's codes, and 32 of int16's.
_MOST_STRETCH = {"int8": 2**5, "int16": 2**10, "int32": 2**20}


@dataclass(frozen=True)
class Policy:
    """What the scheme, the user's rules and the target ask of a plan."""

    dtype: str = "int8"
    overrides: Overrides = field(default_factory=Overrides)
    capabilities: Capabilities = field(default_factory=Capabilities)
    weight_bits: int = 8  # of the layers for which no rule sets a width
    wide_outputs: bool = False  # int16 from the last weights on to each output of reals
    wide_states: bool = False  # int16 for the states, and for the arithmetic that gives them


@dataclass(frozen=True)
class ScaleGroup:
    """Values that share one quantized type, by their names in the float model."""

    names: tuple[str, ...]
    watched: tuple[str, ...]  # those that set the range; the others only flow into these
    layers: tuple[str, ...]
    elements: int  # of its largest activation; 0 for a constant
    dtype: str
    is_interface: bool = False
    is_accumulator: bool = False  # a layer's sum, which only one op without weights reads
    can_widen: bool = True  # for a goal
    observed: Bounds = (0.0, 0.0)
    reach: Bounds = (0.0, 0.0)  # where the graph says that unseen data can take it, if it does
    limits: Bounds = EVERYTHING  # beyond this, it cannot go or cannot matter
    clipped: Bounds = EVERYTHING  # the range of least error at int8
    visible: Bounds = EVERYTHING  # beyond this, its readers give the same result
    fixed: tuple[tuple[str, float, int], ...] = ()  # a target's own scale and zero point, by dtype

    @cached_property
    def type(self) -> TensorType:
        for dtype, scale, zero_point in self.fixed:
            if dtype == self.dtype:
                return quantized((), dtype, scale, zero_point)
        room = INT16_HEADROOM if self.dtype != "int8" and self.elements else 1
        far = peak(self.observed) * _MOST_STRETCH[self.dtype] or math.inf
        unseen = max(self.reach[0], -far), min(self.reach[1], far)
        wanted = hull((self.observed[0] * room, self.observed[1] * room), unseen)
        bounds = [wanted, self.limits, self.visible]
        bounds += [self.clipped] if self.dtype == "int8" else []
        lows, highs = zip(*bounds, strict=True)
        return covering(self.dtype, max(lows), min(highs))


def hull(*ranges: Bounds) -> Bounds:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def peak(bounds: Bounds) -> float:
    return max(abs(bounds[0]), abs(bounds[1]))


def covering(dtype: str, low: float, high: float) -> TensorType:
    """The finest type that holds a range and zero."""
    low, high = min(low, 0), max(high, 0)
    if high - low < 1e-25:  # nothing was seen, so any moderate scale will do
        high = 1
    if dtype == "int16":
        return quantized((), dtype, max(-low, high) / 32767)
    if dtype == "int32":  # a power of two, by which a caller's float32 product is exact
        return quantized((), dtype, 2.0 ** math.ceil(math.log2(max(-low, high) / MOST_INT32_CODE)))

    def step(below: int) -> float:
        sides = ((-low, below), (high, 255 - below))
        return max(span / codes if codes else math.inf for span, codes in sides if span)

    ideal = min(255 * -low / (high - low), 254 if high else 255)
    below = min(math.floor(ideal), math.ceil(ideal), key=step)
    return quantized((), dtype, step(below), below - 128)


@dataclass(frozen=True, eq=False)
class ChannelFactors:
    """By value, a factor for each channel of its last axis. The weights that read it divide by it.

    `sources` names the results of the ops that put a factor in, by their constants.
    """

    of: Mapping[str, Array] = field(default_factory=dict)
    sources: tuple[str, ...] = ()


UNSCALED = ChannelFactors()


@dataclass(frozen=True, eq=False)
class RoundedWeights:
    codes: Array
    scales: Array  # one for each output channel


@dataclass(frozen=True, eq=False)
class Plan:
    """Layers go by the name of their result. Ranges, weights and biases are after the `factors`."""

    policy: Policy
    groups: tuple[ScaleGroup, ...] = ()
    factors: ChannelFactors = UNSCALED
    weights: Mapping[str, RoundedWeights] = field(default_factory=dict)
    bias_shifts: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def group_of(self) -> dict[str, ScaleGroup]:
        return {name: group for group in self.groups for name in group.names}

    def with_groups(self, revise: Callable[[ScaleGroup], ScaleGroup]) -> "Plan":
        return replace(self, groups=tuple(map(revise, self.groups)))

    def retyped(self, dtypes: Mapping[str, str]) -> "Plan":
        """With those dtypes for the groups whose first values they name."""
        return self.with_groups(lambda g: replace(g, dtype=dtypes.get(g.names[0], g.dtype)))

    def _choices(self) -> dict[str, Mapping[str, Any]]:
        return {
            "type": {group.names[0]: group.type.text for group in self.groups},
            "channel_factors": self.factors.of,
            "weights": self.weights,
            "bias_shift": self.bias_shifts,
        }

    def changes_from(self, earlier: "Plan") -> Counter[str]:
        """How many choices of each kind differ."""
        old, new = earlier._choices(), self._choices()
        return Counter(
            kind
            for kind in new
            for name in old[kind].keys() | new[kind].keys()
            if not _same(old[kind].get(name), new[kind].get(name))
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and not self.changes_from(other)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        for kind, choices in self._choices().items():
            for name, choice in choices.items():
                yield f"{kind} %{name} = {spell(vars(choice) if is_dataclass(choice) else choice)}"


def _same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if is_dataclass(first):
        return all(_same(getattr(first, f.name), getattr(second, f.name)) for f in fields(first))
    return first == second if isinstance(first, str) else np.array_equal(first, second)
