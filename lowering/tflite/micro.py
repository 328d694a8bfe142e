"""What TFLite Micro cannot run of the files that we write. A test holds this against its wheel."""

from lowering.firmware.model_file import NPU_OP, dtype_of, op_name, operators, read_model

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
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("int8",),
}
"""For each operator that the conversions make, the dtypes of its data that Micro takes."""

_DATA_INPUT = {"SELECT_V2": 1, "TRANSPOSE_CONV": 2}


def ops_micro_lacks(content: bytes) -> list[str]:
    """Such as "GELU", or "GATHER (int16)" if the type is why.

    Takes a file from `write_tflite`, or what Vela compiled of one.
    """
    model, lacking = read_model(content), set()
    for graph, op in operators(model):
        if (kind := op_name(model, op)) in MICRO_DTYPES:
            dtype = dtype_of(graph.tensors[op.inputs[_DATA_INPUT.get(kind, 0)]])
            if dtype not in MICRO_DTYPES[kind]:
                lacking.add(f"{kind} ({dtype})")
        elif kind != NPU_OP:
            lacking.add(kind)
    return sorted(lacking)
