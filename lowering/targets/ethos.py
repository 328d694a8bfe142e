"""Arm's Ethos-U NPUs, as Vela 5.2 compiles for them."""

from dataclasses import replace

from ir import ops
from ir.capabilities import Capabilities
from lowering.targets import ethos_limits as limits
from lowering.targets import ethos_rewrites as rules
from lowering.targets.target import Target

_SHARED_REWRITES = (
    rules.settle_truth_values,
    rules.fold_sequence_padding,
    rules.dilation_to_columns,
    rules.dilation_to_zeros,
    rules.mean_by_quarters,
    rules.rescaling_pool,
    rules.dense_for_each_slice,
    rules.own_sum_for_table,
)

U85 = Target(
    "ethos-u85",
    "ethos-u85-256",
    # A large int16 sum would double its layer's SRAM, and int16 products and tables are slow.
    Capabilities(
        wide_sum_readers=(ops.Add, ops.Sub, ops.ReduceMean, ops.AvgPool, ops.Softmax),
        most_wide_sum_elements=4096,
        keeps_formulas_wide=False,
    ),
    limits.u85_problems,
    has_floats=False,
    unrolls_loops=True,
    splits_transposed_convs=True,
    reduces_channels_only=True,
    fuses_rescales=True,
    int32_is_slow=True,
    pads_channels=True,
    early_rewrites=(rules.settle_truth_values,),  # while the constants it compares are exact
    rewrites=(*_SHARED_REWRITES, rules.prelu_by_product),
)

U55 = replace(
    U85,
    name="ethos-u55",
    accelerator="ethos-u55-128",
    capabilities=replace(
        U85.capabilities,
        has_truth_values=False,
        bias_bits=limits.U55_BIAS_BITS,
        int16_ops={
            **dict.fromkeys((ops.Pointwise, ops.Matmul, ops.ArgReduction), False),
            **dict.fromkeys((ops.Clamp, ops.Requantize), True),
        },
    ),
    problems=limits.u55_problems,
    offers_cpu_fallback=True,
    has_truth_values=False,
    has_gather=False,
    has_any_resize=False,
    has_int16_tables=False,
    has_any_shift=False,
    has_division=False,
    has_narrowing_cast=False,
    most_stride=limits.U55_MAX_STRIDE,
    takes_transpose=limits.u55_takes_transpose,
    reverses_channels=False,
    argmax_takes_any_axis=False,
    equal_factors_fit_int16=True,
    rewrites=(
        *_SHARED_REWRITES,
        rules.prelu_by_convolution,
        rules.turn_tall_kernel,
        rules.fit_large_pool,
        rules.read_whole_rows,
    ),
)

# The U65 is a U55 with more multipliers and a wider bus, and Vela gives it the same ops.
U65 = replace(U55, name="ethos-u65", accelerator="ethos-u65-256")

_MULTIPLIERS = [(U55, (32, 64, 128, 256)), (U65, (256, 512)), (U85, (128, 256, 512, 1024, 2048))]

NPUS = [U85, U55, U65] + [
    replace(family, name=f"{family.name}-{count}", accelerator=f"{family.name}-{count}")
    for family, counts in _MULTIPLIERS
    for count in counts
]
