"""Branches, loops, tensor lists and written variables, in both of TensorFlow's forms."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef

from tests.tensorflow_cases.case import case
from tests.tensorflow_models import flags, integers, reals, v1, weights

raw = tf.raw_ops
BOTH = ("tf1", "tf2")


@case(x=reals(2, 6), p=flags(), n=integers(low=-1, high=4), styles=BOTH)
def branches(rng, x, p, n):
    kernel = weights(rng, 6, 6)

    def inner():
        y = x @ kernel
        return tf.cond(n > 1, lambda: (y, tf.tanh(y)), lambda: (x, tf.ones_like(x)))

    first, second = tf.cond(p, inner, lambda: (-x, x * 3))
    again = tf.cond(p, lambda: first + second, lambda: tf.constant(0.5, shape=(2, 6)))
    counted = tf.cond(~p, lambda: 3, lambda: 4)
    return first, second, again, counted, tf.cond(tf.size(x) > 99, lambda: x, lambda: x * x)


@case(x=reals(2, 6), n=integers(low=-1, high=4))
def switches(rng, x, n):
    gain = tf.Variable(2.0)
    plain = tf.switch_case(n, [lambda: x, lambda: tf.abs(x), lambda: x * x])
    return plain, tf.switch_case(n, [lambda: x * gain, lambda: -x])


@case(x=reals(1, 8), n=integers(high=5), styles=BOTH, int8_db=24)
def loops(rng, x, n):
    kernel = v1.get_variable("kernel", initializer=weights(rng, 8, 8), use_resource=True)

    def repeat(count, step, first):
        return tf.while_loop(lambda i, h: i < count, lambda i, h: (i + 1, step(i, h)), (0, first))

    def nested(i, h):
        return repeat(i, lambda j, g: tf.tanh(g + x), h @ kernel)[1]

    def branching(i, h):
        return tf.cond(tf.equal(i % 2, 0), lambda: h * 0.5 + x, lambda: tf.nn.relu(h))

    return [
        repeat(n, lambda i, h: tf.tanh(h @ kernel + x), x),
        repeat(3, nested, x)[1],
        repeat(n, branching, x)[1],
        tf.cond(n > 1, lambda: repeat(n, lambda i, h: h * 0.8, x)[1], lambda: -x),
        tf.while_loop(lambda h: True, lambda h: [h * 0.9], [x], maximum_iterations=n),
    ]


@case(x=reals(5, 2, 3), i=integers(high=5), styles=BOTH, int8_db=24)
def tensor_arrays(rng, x, i):
    kernel, whole = weights(rng, 3, 4), tf.TensorArray(tf.float32, 5, clear_after_read=False)
    whole = whole.unstack(x)
    shuffled = tf.TensorArray(tf.float32, 5).scatter(rng.permutation(5).astype("int32"), x)
    return [
        tf.map_fn(lambda row: row @ kernel, x),
        tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True),
        tf.foldl(tf.maximum, x),
        whole.read(i),
        whole.gather([3, 1]),
        shuffled.concat(),
        x[0] * tf.cast(whole.size(), tf.float32),
    ]


@case(x=reals(4, 3), styles=("tf1",))
def closed_tensor_array(rng, x):
    items = tf.TensorArray(tf.float32, 4).unstack(x)
    row = items.read(2)
    with tf.control_dependencies([row]), tf.control_dependencies([items.close()]):
        return row * 2


@case(x=reals(4, 3), styles=BOTH)
def loops_whose_shapes_grow(rng, x):
    def append(i, items, joined):
        return i + 1, items.write(i, tf.reduce_sum(x[: i + 1], 0)), tf.concat([joined, x * 2], 0)

    first = (0, tf.TensorArray(tf.float32, 0, dynamic_size=True), x)
    invariants = (tf.TensorShape(()), tf.TensorShape(None), tf.TensorShape((None, 3)))
    _, items, joined = tf.while_loop(lambda i, *_: i < 3, append, first, invariants)
    return items.stack(), joined


@case(x=reals(3, 4), p=flags())
def tensor_lists(rng, x, p):
    floats, open_shape = {"element_dtype": tf.float32}, {"element_shape": -1}
    items = raw.EmptyTensorList(max_num_elements=-1, **floats, **open_shape)
    for row in (x[0], x[1] * 2, x[2]):
        items = raw.TensorListPushBack(input_handle=items, tensor=row)
    items, last = raw.TensorListPopBack(input_handle=items, **floats, **open_shape)
    items = raw.TensorListResize(input_handle=items, size=4)
    spread = raw.TensorListScatterV2(tensor=x, indices=[4, 0, 2], num_elements=-1, **open_shape)
    blank = raw.TensorListReserve(num_elements=2, **floats, **open_shape)

    def written():
        return raw.TensorListSetItem(input_handle=blank, index=1, item=x[0])

    lists = (items, spread, tf.cond(p, written, lambda: blank))
    last *= tf.cast(raw.TensorListLength(input_handle=spread), tf.float32)
    return last, [raw.TensorListStack(input_handle=i, element_shape=[4], **floats) for i in lists]


@case(x=reals(4), i=integers(high=3), p=flags(), styles=BOTH, int8_db=22)
def written_variables(rng, x, i, p):
    def variable(name, *shape):
        return v1.get_variable(name, initializer=weights(rng, *shape) / 4, use_resource=True)

    mean, memory, gated, looped = (variable(name, 3, 4) for name in "abcd")
    calls = v1.get_variable("calls", initializer=0, use_resource=True)
    before = mean.read_value()
    steps = [
        lambda: mean.assign(before * 0.5 + x),
        lambda: calls.assign_add(2),
        lambda: calls.assign_sub(1),
        lambda: memory.scatter_update(tf.IndexedSlices(x[None], [i])),
        lambda: memory.scatter_add(tf.IndexedSlices(x[None] / 4, [i])),
        lambda: memory.scatter_nd_update([[0, 1]], [0.25]),
        lambda: memory[2, 1:3].assign(x[:2]),
        lambda: tf.cond(p, lambda: gated.assign(before) * 1, lambda: before),
        lambda: tf.while_loop(lambda n: n < 2, lambda n: [halve(n)], [0]),
    ]

    def halve(n):
        with tf.control_dependencies([n]):
            write = looped.assign(looped.read_value() * 0.5 + x)
        with tf.control_dependencies([write]):
            return n + 1

    last = before
    for step in steps:
        with tf.control_dependencies(tf.nest.flatten(last)):
            last = step()
    with tf.control_dependencies(tf.nest.flatten(last)):
        return before * 1, [each.read_value() * 1 for each in (mean, memory, gated, looped, calls)]


@case(x=reals(4), p=flags(), styles=("tf1",), int8_db=24)
def reference_variables(rng, x, p):
    level, steps = (v1.Variable(np.float32([0.1] * 4), use_resource=False) for _ in range(2))
    oldest = raw.Variable(shape=[4], dtype=tf.float32)
    v1.add_to_collection("variables", _saved_as_variable(oldest, weights(rng, 4)))
    raised = v1.assign_add(level, x)
    moved = v1.assign_sub(raised, raised * 0.5)
    chosen = tf.cond(p, lambda: v1.assign(steps, x) * 1, lambda: -x)

    def step(i, h):
        return i + 1, h * 0.5 + raw.Mul(x=oldest, y=x)

    return moved * 1, chosen, tf.while_loop(lambda i, h: i < 2, step, (0, x))[1]


def _saved_as_variable(tensor, value):
    """Wraps the op that preceded VariableV2, which Python no longer makes."""
    names = {"variable_name": tensor.name, "snapshot_name": tf.identity(tensor).name}
    definition = VariableDef(initializer_name=v1.assign(tensor, value).op.name, **names)
    return v1.Variable(variable_def=definition, use_resource=False)


@case(x=reals(2, 4))
def calls(rng, x):
    gain = tf.Variable([1.0, 2, 3, 4])
    pure = tf.function(lambda y: (tf.tanh(y), y * y), autograph=False)
    stateful = tf.function(lambda y: pure(y * gain)[0] + pure(y)[1], autograph=False)
    return stateful(stateful(x))
