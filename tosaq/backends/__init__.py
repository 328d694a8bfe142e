"""What a job can aim at: one class for each kind of consumer."""

from tosaq.backends.backend import Backend
from tosaq.backends.c import GeneratedC
from tosaq.backends.ethos import EthosU
from tosaq.backends.tflite import Tflite
from tosaq.options import Options

__all__ = ["BACKENDS", "Backend", "backend_for"]

BACKENDS: tuple[type[Backend], ...] = (Backend, GeneratedC, Tflite, EthosU)


def backend_for(options: Options) -> Backend:
    return next(found for kind in BACKENDS if (found := kind.for_options(options)))
