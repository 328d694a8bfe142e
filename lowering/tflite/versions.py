"""Each operator's version, by which an older runtime knows that it cannot run a file.

The numbers are those of TensorFlow's op_version.cc, for the forms that the conversions make.
"""

from lowering.tflite.builder import Operator

# By the dtype of the operator's data. Any other dtype, and any other operator, has version 1.
_BY_DTYPE: dict[str, dict[str, int]] = {
    **{
        kind: {"int8": 2, "int16": 3}
        for kind in (
            *("ABS", "ADD", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CONCATENATION", "LOGISTIC"),
            *("MAX_POOL_2D", "MEAN", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "SOFTMAX", "TANH"),
        )
    },
    **{
        kind: {"int8": 2, "int16": 4}
        for kind in (
            *("MAXIMUM", "MINIMUM", "MUL", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE"),
        )
    },
    **{kind: {"int8": 2} for kind in ("ARG_MAX", "ARG_MIN", "EXP", "GELU", "L2_NORMALIZATION")},
    "BROADCAST_TO": {"int8": 3, "int16": 3, "int32": 2, "uint8": 2, "bool": 2},
    "CONV_2D": {"int8": 3, "int16": 4},
    "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5},
    "DYNAMIC_UPDATE_SLICE": {"int16": 4},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4},
    "LEAKY_RELU": {"int16": 2},
    "REVERSE_V2": {"bool": 2, "int8": 3},
    "STRIDED_SLICE": {"int8": 2, "bool": 3},
    "SUB": {"int8": 2, "int16": 5},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
}


def version_of(operator: Operator) -> int:
    if operator.subgraphs:
        return 1
    inputs, options = [*filter(None, operator.inputs)], operator.options
    x, out = inputs[0].type, operator.outputs[0].type
    match operator.kind:
        case "CAST":
            return 3 if "int8" in (x.dtype, out.dtype) else 1
        case "QUANTIZE":
            return 2 if out.dtype == "int16" else 1
        case "TRANSPOSE_CONV":
            return 3
        case "CONV_2D" if options.quantizedBiasType:
            return 8
        case "CONV_2D" if x.shape[-1] != inputs[1].shape[-1]:
            return 6
        case "MUL" if x.dtype == "int8" and x.scale * inputs[1].type.scale >= out.scale:
            return 3
        case "RESIZE_BILINEAR" if x.dtype == "int8" and options.halfPixelCenters:
            return 3
        case "RESIZE_NEAREST_NEIGHBOR" if x.dtype == "int8":
            return 3 if options.halfPixelCenters or options.alignCorners else 2
    return _BY_DTYPE.get(operator.kind, {}).get(x.dtype, 1)
