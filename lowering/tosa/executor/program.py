"""Plans each block of a file as a list of steps, and runs them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ir.limits import Limits
from ir.types import Array
from lowering.tosa.executor import chains
from lowering.tosa.executor.array_ops import BUILDERS, for_all, rfft2d
from lowering.tosa.executor.control_flow import Body, cond_if, while_loop
from lowering.tosa.executor.convolutions import CONVOLUTIONS, convolution
from lowering.tosa.executor.reader import Block, Kernel, Operator, Tensor, read_blocks, unsupported
from lowering.tosa.executor.scaling import Scaling

KINDS = {*BUILDERS, *chains.KINDS, "rfft2d", "cond_if", "while_loop", "const", "const_shape"}
"""The ops that it runs."""

SUMMING = {*CONVOLUTIONS, "transpose_conv2d", "matmul", "avg_pool2d", "resize"}
SUMMING |= {"reduce_sum", "reduce_product", "rfft2d"}

_LONGEST_CHAIN = 32  # ops, whose registers then about fill a first-level cache
# A step costs Python some 10 microseconds, which is little beside this many elements' work.
_ELEMENTS_A_STEP = 1 << 17
_LARGEST_TENSOR = 1 << 21  # elements in a batch of it, which keeps a call to tens of megabytes
_MOST_SAMPLES = 256


@dataclass(slots=True)
class _Step:
    run: Body
    inputs: list[Tensor]
    outputs: list[Tensor]
    last_reads: list[Tensor] = field(default_factory=list)


def _step(kernel: Kernel, inputs: list[Tensor], result: Tensor) -> _Step:
    return _Step(lambda *operands: (kernel(*operands),), inputs, [result])


class _Program:
    """A block that can be called."""

    def __init__(self, block: Block, blocks: dict[bytes, Block], loop_steps: int) -> None:
        self._block, self._blocks, self._loop_steps = block, blocks, loop_steps
        self._readers: dict[Tensor, list[Operator | None]] = defaultdict(list)
        for op in block.operators:
            for tensor in op.inputs:
                self._readers[tensor].append(op)
        for tensor in block.outputs:
            self._readers[tensor].append(None)
        self.sizes = [x.size for x in block.inputs]  # of all that it holds, nested blocks too
        self._steps = list(self._plan())
        self.sizes += [x.size for step in self._steps for x in step.outputs]
        needed = set(block.outputs)
        for step in reversed(self._steps):
            step.last_reads = list({*step.inputs, *step.outputs} - needed)
            needed.update(step.inputs)
        self._constants = {x: x.data for x in needed if x.data is not None}

    def __call__(self, *inputs: Array) -> list[Array]:
        known = self._constants | dict(zip(self._block.inputs, inputs, strict=True))
        for step in self._steps:
            results = step.run(*[known[x] for x in step.inputs])
            known.update(zip(step.outputs, results, strict=True))
            for tensor in step.last_reads:
                del known[tensor]
        return [known[x] for x in self._block.outputs]

    def _plan(self) -> Iterator[_Step]:
        chain: list[Operator] = []
        fused: set[Operator] = set()
        for op in self._block.operators:
            if op in fused:
                continue
            if chains.can_chain(op):
                if chain and (
                    op.result.shape != chain[0].result.shape or len(chain) == _LONGEST_CHAIN
                ):
                    yield self._chain(chain)
                    chain = []
                chain.append(op)
                continue
            # An op that reads nothing of the chain runs before it, and lets it grow.
            if any(link.result in op.inputs for link in chain):
                yield self._chain(chain)
                chain = []
            yield self._convolution(op, fused) if op.kind in CONVOLUTIONS else self._single(op)
        if chain:
            yield self._chain(chain)

    def _chain(self, links: list[Operator]) -> _Step:
        inside = set(links)
        results = [op.result for op in links if not inside.issuperset(self._readers[op.result])]
        chain = chains.Chain(links, results)
        return _Step(chain, chain.inputs, results)

    def _only_reader(self, op: Operator, kind: str) -> Operator | None:
        reader, *others = self._readers[op.result] or [None]
        return reader if reader and not others and reader.kind == kind else None

    def _convolution(self, op: Operator, fused: set[Operator]) -> _Step:
        """It takes in a RESCALE to codes and a CLAMP that follow it, and adds them to `fused`."""
        last = self._only_reader(op, "rescale")
        if not last or last.result.dtype == "int32":
            return self._single(op)
        scaling = Scaling.of(last)
        fused.add(last)
        if clamp := self._only_reader(last, "clamp"):
            scaling, last = scaling.clamped(clamp), clamp
            fused.add(clamp)
        return _step(convolution(op, scaling), op.inputs, last.result)

    def _single(self, op: Operator) -> _Step:
        if op.kind in BUILDERS:
            return _step(BUILDERS[op.kind](op), op.inputs, op.result)
        if op.kind == "rfft2d":
            return _Step(rfft2d, op.inputs, op.outputs)
        if op.kind not in ("cond_if", "while_loop"):
            raise unsupported(op.kind)
        first, second = (
            _Program(self._blocks[op.attributes.string(i)], self._blocks, self._loop_steps)
            for i in (0, 1)
        )
        self.sizes += first.sizes + second.sizes
        if op.kind == "cond_if":
            return _Step(cond_if(first, second), op.inputs, op.outputs)
        return _Step(while_loop(first, second, self._loop_steps), op.inputs, op.outputs)


class Executor:
    """`run` may be called from many threads at once, and starts none.

    `batch_size` is how many samples a call should get. No loop may pass `loop_steps` steps.

    `is_exact` says that every result has the reference model's bits. It is false where floats are
    summed, as TOSA leaves the order open: their last bits, and codes cast from them, may differ.
    """

    def __init__(self, flatbuffer: bytes, loop_steps: int = Limits.loop_steps) -> None:
        blocks = read_blocks(flatbuffer)
        main = next(iter(blocks.values()))
        self._inputs, self._main = main.inputs, _Program(main, blocks, loop_steps)
        operators = (op for block in blocks.values() for op in block.operators)
        self.is_exact = not any(
            op.kind in SUMMING and op.result.dtype == "float32" for op in operators
        )
        sizes = self._main.sizes or [1]
        wanted = _ELEMENTS_A_STEP * len(sizes) // sum(sizes)
        self.batch_size: int = max(min(wanted, _LARGEST_TENSOR // max(sizes), _MOST_SAMPLES), 1)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Stored codes in and out, each with a batch axis in front of the model's own shape."""
        samples = len(inputs[0]) if len(inputs) else 1
        # The kernels work on bare addresses, so nothing of another size may reach them.
        given = [(x.shape, x.dtype.name) for x in inputs]
        wanted = [((samples, *x.shape), x.dtype) for x in self._inputs]
        if given != wanted or not samples:
            raise ValueError(f"model.tosa takes one or more samples as {wanted}, and got {given}")
        with np.errstate(all="ignore"):
            return [np.array(for_all(x, samples), order="C") for x in self._main(*inputs)]
