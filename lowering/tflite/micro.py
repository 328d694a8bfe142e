"""What TFLite Micro cannot run of the files that we write. A test holds this against its wheel."""

from ai_edge_litert import schema_py_generated as schema

_CODES = ("int8", "int16")
_NUMBERS = (*_CODES, "int32")
_ANY = (*_NUMBERS, "bool", "uint8")

MICRO_DTYPES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("CAST", "IF", "RESHAPE", "SQUEEZE", "WHILE", "BROADCAST_TO"), _ANY),
    **dict.fromkeys(("CONCATENATION", "REVERSE_V2", "SLICE", "STRIDED_SLICE"), (*_NUMBERS, "bool")),
    **dict.fromkeys(("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "QUANTIZE"), _NUMBERS),
    **dict.fromkeys(("DYNAMIC_UPDATE_SLICE", "PAD", "PADV2"), _NUMBERS),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), _CODES),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "BATCH_MATMUL"), _CODES),
    **dict.fromkeys(("ABS", "LEAKY_RELU", "LOGISTIC", "SOFTMAX", "TANH"), _CODES),
    **dict.fromkeys(("RESIZE_NEAREST_NEIGHBOR", "SELECT_V2", "TRANSPOSE"), _CODES),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "GATHER", "REDUCE_MAX", "REDUCE_MIN"), ("int8",)),
    **dict.fromkeys(("HARD_SWISH", "L2_NORMALIZATION", "PRELU", "RESIZE_BILINEAR"), ("int8",)),
    **dict.fromkeys(("DIV", "EQUAL", "GREATER", "GREATER_EQUAL"), ("int32",)),
    **dict.fromkeys(("LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "NOT_EQUAL"), ("bool",)),
    "REDUCE_ALL": ("bool",),
    "SUM": _CODES,
}
"""For each operator that the conversions make, the dtypes of its data that Micro takes."""

_DATA_INPUT = {"SELECT_V2": 1, "TRANSPOSE_CONV": 2}
_KINDS, _DTYPES = (
    {number: name for name, number in vars(enum).items() if name.isupper()}
    for enum in (schema.BuiltinOperator, schema.TensorType)
)


def ops_micro_lacks(content: bytes) -> list[str]:
    """For a file from `write_tflite`: such as "GELU", or "GATHER (int16)" if the type is why."""
    model, lacking = schema.Model.GetRootAs(content), set()
    kinds = [
        _KINDS[model.OperatorCodes(i).BuiltinCode()] for i in range(model.OperatorCodesLength())
    ]
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            kind = kinds[operator.OpcodeIndex()]
            data = graph.Tensors(operator.Inputs(_DATA_INPUT.get(kind, 0)))
            dtype = _DTYPES[data.Type()].lower()
            if kind not in MICRO_DTYPES:
                lacking.add(kind)
            elif dtype not in MICRO_DTYPES[kind]:
                lacking.add(f"{kind} ({dtype})")
    return sorted(lacking)
