"""Runs a .tflite in a process of its own, since LiteRT and TFLite Micro abort on some inputs."""

import signal
from collections.abc import Callable
from typing import Literal

import numpy as np

from ir.child_process import Arrays, Child, ChildEnded, serve

Kernels = Literal["default", "reference", "micro"]
"""LiteRT's default kernels, which include XNNPACK; its reference kernels; or TFLite Micro's."""

_MICRO_ARENA_BYTES = 1 << 30  # only the pages that it touches take memory


class KernelFailure(Exception):
    """What the runtime said, or how its process ended."""


class LiteProcess:
    """For one thread at a time. It keeps the last file loaded, and starts again if it has ended."""

    def __init__(self) -> None:
        self._child = Child(__name__)
        self._content, self._kernels = b"", ""

    def run(self, content: bytes, kernels: Kernels, inputs: Arrays, fresh: bool = True) -> Arrays:
        """What the ports store, in the file's order. Unless `fresh`, its variables carry over."""
        is_loaded = self._child.is_alive and self._content is content and self._kernels == kernels
        if not self._child.is_alive:
            self._child = Child(__name__)
        file, self._content = np.frombuffer(b"" if is_loaded else content, np.uint8), b""
        try:
            fault, *outputs = self._child.ask([file, np.array(kernels), np.array(fresh), *inputs])
        except ChildEnded as ended:
            cause = signal.strsignal(-ended.status) if ended.status < 0 else ended.status
            raise KernelFailure(f"its process ended ({cause})") from None
        if fault.item():
            raise KernelFailure(" ".join(fault.item().split())[:300].rstrip("."))
        self._content, self._kernels = content, kernels
        return outputs


Call = Callable[[Arrays, bool], Arrays]


def _on_litert(content: bytes, kernels: str) -> Call:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if kernels == "reference" else OpResolverType.AUTO
    lite = Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=resolver)
    lite.allocate_tensors()
    into, out = lite.get_input_details(), lite.get_output_details()

    def call(inputs: Arrays, fresh: bool) -> Arrays:
        if fresh:
            lite.reset_all_variables()
        for port, stored in zip(into, inputs, strict=True):
            lite.set_tensor(port["index"], stored.reshape(port["shape"]))
        lite.invoke()
        return [lite.get_tensor(port["index"]) for port in out]

    return call


def _on_micro(content: bytes) -> Call:
    from tflite_micro import runtime

    micro = runtime.Interpreter.from_bytes(content, arena_size=_MICRO_ARENA_BYTES)
    count = len(runtime.convert_bytearray_to_object(content).subgraphs[0].outputs)

    def call(inputs: Arrays, fresh: bool) -> Arrays:
        if fresh:
            micro.reset()
        for index, stored in enumerate(inputs):
            micro.set_input(stored.reshape(micro.get_input_details(index)["shape"]), index)
        micro.invoke()
        return [micro.get_output(index) for index in range(count)]

    return call


class _Server:
    call: Call

    def answer(self, request: Arrays) -> Arrays:
        """A fault's text, or an empty one and the outputs."""
        file, kernels, fresh, *inputs = request
        try:
            if file.size and kernels == "micro":
                self.call = _on_micro(file.tobytes())
            elif file.size:
                self.call = _on_litert(file.tobytes(), kernels.item())
            return [np.array(""), *self.call(inputs, bool(fresh))]
        except (RuntimeError, ValueError, MemoryError, ImportError) as error:
            return [np.array(str(error) or type(error).__name__)]


if __name__ == "__main__":
    serve(_Server().answer)
