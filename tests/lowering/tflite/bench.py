"""Small cases written as a .tflite, and run on LiteRT's three sets of kernels and on Micro."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime

from lowering.tflite import LiteFile, ops_micro_lacks, write_tflite
from tests.lowering.bench import Bench, _fault

KINDS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}


def run_on_micro(content, feeds, count):
    micro = runtime.Interpreter.from_bytes(content, arena_size=1 << 24)
    for _ in range(2):  # nothing may last from the first call
        for index, stored in enumerate(feeds):
            micro.set_input(stored, index)
        micro.invoke()
    return [micro.get_output(index) for index in range(count)]


def run_without_xnnpack(content, feeds):
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    lite = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    lite.allocate_tensors()
    for _ in range(2):
        for port, stored in zip(lite.get_input_details(), feeds, strict=True):
            lite.set_tensor(port["index"], stored)
        lite.invoke()
    return [lite.get_tensor(port["index"]) for port in lite.get_output_details()]


class LiteBench(Bench):
    def case(self, op, *operands, out=None, steps=1.05):
        """TFLite's kernels round twice, and XNNPACK's have short multipliers."""
        return super().case(op, *operands, out=out, steps=steps)

    def write(self, for_npu=False):
        self.content = write_tflite(self.graph, for_npu)
        self.model = schema.ModelT.InitFromPackedBuf(self.content)
        return self

    def kinds(self):
        codes = self.model.operatorCodes
        return [
            KINDS[codes[op.opcodeIndex].builtinCode] for op in self.model.subgraphs[0].operators
        ]

    def check(self, lacking=(), for_npu=False):
        content = self.write(for_npu).content
        types = {tensor.type for graph in self.model.subgraphs for tensor in graph.tensors}
        assert schema.TensorType.FLOAT32 not in types
        assert ops_micro_lacks(content) == list(lacking)
        runs = {
            "reference": LiteFile(content, "reference").run(self.feeds),
            "optimized": run_without_xnnpack(content, self.feeds),
            "xnnpack": LiteFile(content).run(self.feeds),
        }
        if not lacking:
            runs["micro"] = run_on_micro(content, self.feeds, len(self.expected))
        faults = [
            f"{kernels}: {label}: {fault}"
            for kernels, results in runs.items()
            for (label, type, truth, steps), got in zip(self.expected, results, strict=True)
            if (fault := _fault(type, truth, np.asarray(got), steps))
        ]
        assert not faults, "\n".join(faults)
        if not lacking and schema.TensorType.INT16 not in types:
            np.testing.assert_equal(runs["micro"], runs["reference"])
        return self
