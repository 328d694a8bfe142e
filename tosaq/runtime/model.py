"""Runs a job's result on real values."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ir.errors import TosaqError
from ir.types import Array
from quant.measure.scores import top_class
from quant.measure.workers import Workers
from tosaq.runtime.artifact import Arrays, Artifact
from tosaq.runtime.threads import available_cores, one_blas_thread

Given = Array | Mapping[str, Any]


class Model:
    """Gives the very codes of Arm's reference model, as real values by output name.

    Inputs are a mapping by name, or one array if there is one input. State is carried from each
    sample to the next, until `reset`.
    """

    def __init__(self, artifact: Artifact, workers: Workers | None = None) -> None:
        self._artifact, self._workers = artifact, workers or Workers(available_cores)
        self.reset()

    def reset(self) -> None:
        self._state = self._artifact.initial_state

    def run(self, sample: Given) -> Arrays:
        batch = {name: np.asarray(x)[None] for name, x in self._named(sample).items()}
        return {name: x[0, ...] for name, x in self.run_batch(batch).items()}

    def run_batch(self, samples: Given) -> Arrays:
        """Axis 0 counts the samples, here and in the outputs."""
        artifact, reals = self._artifact, self._checked(self._named(samples))
        size = 1 if self._state else artifact.runner.batch_size

        def run(start: int) -> Arrays:
            batch = {name: x[start : start + size] for name, x in reals.items()}
            outputs, self._state = artifact.step(batch, self._state)
            return outputs

        starts = range(0, min(map(len, reals.values()), default=1), size)
        with one_blas_thread:
            batches = list(self._workers.map("run", run, starts, parallel=not self._state))
        return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}

    def _named(self, given: Given) -> Mapping[str, Any]:
        names = self._artifact.fed
        named = given if isinstance(given, Mapping) else dict.fromkeys(names[:1], given)
        if set(named) != set(names):
            raise _unfit(f"The model takes the inputs {names}, by name.")
        return named

    def _checked(self, named: Mapping[str, Any]) -> Arrays:
        reals = {name: np.asarray(x) for name, x in named.items()}
        for name, x in reals.items():
            type = self._artifact.fed_types[name]
            if not x.size or _squeezed(x.shape[1:]) != _squeezed(type.shape) or not x.ndim:
                raise _unfit(f"Samples of {name!r} need the shape {type.shape}, not {x.shape[1:]}.")
            if not np.isfinite(x).all() or not (type.is_real or (type.encode(x) == x).all()):
                kind = "finite numbers" if type.is_real else f"whole numbers within {type.dtype}"
                raise _unfit(f"The input {name!r} takes only {kind}.")
        if len({len(x) for x in reals.values()}) > 1:
            raise _unfit("The inputs hold different numbers of samples.")
        return reals


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _unfit(detail: str) -> TosaqError:
    return TosaqError("invalid_values", detail)


def top1_percent(outputs: Array, labels: Array) -> float:
    return 100 * float(np.mean([top_class(output) for output in outputs] == labels))


def read_artifact(folder: str | os.PathLike[str]) -> Artifact:
    try:
        report = json.loads(Path(folder, "report.json").read_bytes())
        artifact = Artifact.of_job(report, lambda name: Path(folder, name).read_bytes())
        _ = artifact.fed, artifact.outputs
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        detail = f"{str(folder)!r} needs the model.tosa and report.json of one job: {error}"
        raise TosaqError("invalid_model", detail) from None
    return artifact


def load(folder: str | os.PathLike[str]) -> Model:
    """The model in a folder that holds a job's model.tosa, report.json and any front_end.tosa."""
    return Model(read_artifact(folder))
