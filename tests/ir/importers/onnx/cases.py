"""What exporters write, and the standard's own tests leave out."""

import numpy as np

from tests.onnx_files import model_of

BOX = np.stack(np.meshgrid([1], range(3), [1, 2], indexing="ij"), -1)
LINE = "coefficients=[0.5, -1.0, 2.0, 1.0, 0.3, -0.7], intercepts=[0.1, -0.2]"


def classical(text, outputs="float[] y", results="y", **weights):
    return model_of(f"(float[4,3] x) => ({outputs}) {{ {results} = ai.onnx.ml.{text} }}", **weights)


def classifier(attributes):
    text = f"LinearClassifier<{LINE}, {attributes}>(x)"
    return classical(text, "int64[] label, float[] y", "label, y")


CASES = {
    "scaler": classical("Scaler<offset=[1.0, 2.0, 3.0], scale=[0.5, 4.0, -1.0]>(x)"),
    **{
        f"normalizer_{norm}": classical(f'Normalizer<norm="{norm}">(x)')
        for norm in ("MAX", "L1", "L2")
    },
    "linear_regressor": classical(f"LinearRegressor<{LINE}, targets=2>(x)"),
    "array_feature_extractor": classical("ArrayFeatureExtractor(x, places)", places=[2, 0]),
    **{
        f"linear_classifier_{after}": classifier(
            f'classlabels_ints=[7, 3], post_transform="{after}"'
        )
        for after in ("NONE", "LOGISTIC", "SOFTMAX")
    },
    **{
        f"grid_sample_{mode}_{padding}_{aligned}": model_of(
            f"""(float[2,3,5,6] x, float[2,4,7,2] grid) => (float[] y) {{
                y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>
                    (x, grid)
            }}"""
        )
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border")
        for aligned in (0, 1)
    },
    "softmax_flattens_before_opset_13": model_of(
        "(float[2,3,4] x) => (float[] y) { y = Softmax<axis=1>(x) }", 11
    ),
    "settings_as_attributes": model_of(
        """(float[1,2,5,5] x) => (float[] y, float[] top, int64[] at) {
            a = Slice<starts=[1], ends=[-1], axes=[2]>(x)
            b = Pad<pads=[0,0,1,0,0,0,0,2], value=0.5>(a)
            c = Clip<min=-0.3>(b)
            d = Upsample<mode="linear">(c, scales)
            y = Upsample(d, scales)
            top, at = TopK<k=2>(x)
        }""",
        9,
        scales=[1.0, 1, 2, 2],
    ),
    "shape_arithmetic": model_of(
        """(float[2,6,4] x) => (float[] y) {
            shape = Shape(x)
            first = Gather(shape, zero)
            rows = Unsqueeze(first, axes)
            sizes = Concat<axis=0>(rows, rest)
            flat = Reshape(x, sizes)
            less = Sub(endless, one)
            y = Slice(flat, one, less, one)
        }""",
        zero=0,
        axes=[0],
        rest=[-1],
        one=[1],
        endless=[2**63 - 1],
    ),
    "assignment_to_a_slice": model_of(
        "(float[2,3,4,5] x, float[1,3,2,5] new) => (float[] y) { y = ScatterND(x, box, new) }",
        box=BOX,
    ),
    "negative_indices_at_run_time": model_of(
        "(int64[5] ids) => (float[] y) { back = Sub(ids, two) y = Gather(table, back) }",
        two=2,
        table=(7, 3),
    ),
    "short_integers_wrap": model_of(
        """(int32[6] x) => (int32[] y) {
            wide = Mul(x, many) short = Cast<to=2>(wide) twice = Add(short, short)
            y = Cast<to=6>(twice)
        }""",
        many=np.int32(1000),
    ),
    "group_norm_from_pytorch": model_of(
        """(float[1,3,6,6] x) => (float[] y) {
            a = Conv(x, w) groups = Reshape(a, split) unit = InstanceNormalization(groups, g, s)
            shape = Shape(a) b = Reshape(unit, shape) y = Conv(b, v)
        }""",
        w=(8, 3, 3, 3),
        v=(2, 8, 1, 1),
        split=[0, 2, -1],
        g=(2,),
        s=(2,),
    ),
    "every_other_pixel": model_of(
        """(float[1,3,8,8] x) => (float[] y) {
            a = Conv(x, w) even = Slice(a, zeros, ends, axes, twos)
            odd = Slice(a, ones, ends, axes, twos)
            both = Concat<axis=1>(even, odd) y = Conv(both, v)
        }""",
        w=(4, 3, 1, 1),
        v=(2, 8, 1, 1),
        zeros=[0, 0],
        ones=[1, 1],
        ends=[99, 99],
        axes=[2, 3],
        twos=[2, 2],
    ),
    "branch": model_of(
        """(float[4] x) => (float[] y) {
            total = ReduceSum<keepdims=0>(x) up = Greater(total, zero)
            y = If(up) <then_branch = a () => (float[] p) { p = Mul(x, w) },
                        else_branch = b () => (float[] q) { q = Neg(x) }>
        }""",
        zero=0.0,
        w=(4,),
    ),
    "counted_loop_with_rows": model_of(
        """(float[5,3] x) => (float[] last, float[] rows) {
            last, rows = Loop(five, yes, first) <body = step (int64 i, bool on, float[1,3] h)
                => (bool still, float[] next, float[] row) {
                at = Unsqueeze(i, zero) end = Add(at, one) now = Slice(x, at, end, zero)
                mixed = MatMul(h, w) sum = Add(mixed, now) next = Tanh(sum)
                row = Identity(next) still = Identity(on)
            }>
        }""",
        five=5,
        yes=True,
        first=(1, 3),
        w=(3, 3),
        zero=[0],
        one=[1],
    ),
    "loop_until_small": model_of(
        """(float[4] x) => (float[] y) {
            y = Loop(endless, yes, x) <body = step (int64 i, bool on, float[4] h)
                => (bool large, float[] next) {
                next = Mul(h, half) size = ReduceL1<keepdims=0>(next) large = Greater(size, half)
            }>
        }""",
        endless=2**63 - 1,
        yes=True,
        half=0.5,
    ),
    "loop_that_appends": model_of(
        """(float[3,2] x) => (float[] y, int64 count) {
            parts = SplitToSequence<keepdims=0>(x) none = SequenceEmpty()
            count = SequenceLength(parts)
            all = Loop(count, yes, none) <body = step (int64 i, bool on, seq(float[]) items)
                => (bool still, seq(float[]) more) {
                item = SequenceAt(parts, i) bent = Tanh(item) more = SequenceInsert(items, bent)
                still = Identity(on)
            }>
            fewer = SequenceErase(all, one) a = SequenceAt(fewer, one) b = SequenceAt(all, one)
            pair = SequenceConstruct(a, b) longer = SequenceInsert(pair, a, one)
            y = ConcatFromSequence<axis=1, new_axis=1>(longer)
        }""",
        yes=True,
        one=1,
    ),
    "scan_backward": model_of(
        """(float[2,4] x) => (float[] last, float[] rows) {
            last, rows = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[1],
                scan_input_directions=[1], scan_output_axes=[1], scan_output_directions=[1],
                body = step (float[2] h, float[2] now) => (float[2] next, float[2] row) {
                    next = Add(h, now) row = Mul(next, now)
                }>
        }""",
        first=(2,),
    ),
    "functions": model_of(
        """(float[4] x) => (float[] y) { a = own.Leak<slope=0.5>(x) y = own.Twice(a) }
        <domain: "own", opset_import: ["": 17]>
        Leak <slope: float = 0.25> (x) => (y) {
            c = Constant<value_float: float = @slope>() a = LeakyRelu<alpha: float = @slope>(x)
            y = Sub(a, c)
        }
        <domain: "own", opset_import: ["": 17, "own": 1]>
        Twice (x) => (y) { a = own.Leak(x) y = own.Leak<slope=2.0>(a) }"""
    ),
    "spectrogram": model_of(
        """(float[1,64,1] x) => (float[] y) {
            window = HannWindow(length) z = STFT(x, step, window)
            power = ReduceSumSquare<axes=[3], keepdims=0>(z)
            mel = MelWeightMatrix(bands, length, rate, low, high) y = MatMul(power, mel)
        }""",
        length=32,
        step=8,
        bands=4,
        rate=8000,
        low=100.0,
        high=3800.0,
    ),
    "global_lp_pool": model_of("(float[1,2,3,3] x) => (float[] y) { y = GlobalLpPool<p=3>(x) }"),
}
