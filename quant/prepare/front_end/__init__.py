"""Splits off an audio front end, since no integer grid holds a spectrum before its logarithm."""

from quant.prepare.front_end.find import find_front_end
from quant.prepare.front_end.split import split_off

__all__ = ["find_front_end", "split_off"]
