"""What every block of a random graph is built with: seeded choices, weights and layers."""

import numpy as np
import tensorflow as tf

from tests.tensorflow_models import Input

ROUNDED, WEIGHTS = "rounded", "weights"
"""The names of the nodes that a plain quantizer would round."""

_COMMON_ACTIVATIONS = (tf.identity, tf.nn.relu, tf.nn.relu, tf.nn.relu6)
_RARE_ACTIVATIONS = (
    tf.tanh,
    tf.sigmoid,
    tf.nn.silu,
    tf.nn.gelu,
    tf.nn.elu,
    tf.nn.selu,
    tf.nn.softplus,
    tf.nn.softsign,
    tf.nn.leaky_relu,
    tf.abs,
    tf.sin,
    lambda x: tf.nn.gelu(x, approximate=True),
    lambda x: x * tf.tanh(tf.nn.softplus(x)),
    lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),
    lambda x: tf.nn.relu6(x + 3) / 6,
    lambda x: tf.maximum(x, 0.3 * x),
    lambda x: tf.minimum(x, 0.75),
    lambda x: tf.clip_by_value(x, 0.25, 3.0),
    lambda x: tf.math.log(tf.abs(x) + 0.5),
    lambda x: tf.exp(-tf.square(x)),
    lambda x: tf.sqrt(tf.nn.relu(x) + 0.1),
    lambda x: 1 - x,
)


class Network:
    """A graph as it grows. The same seed makes the same choices, in any TensorFlow graph.

    `feed` gives the tensor for a new input. `needs` gathers what not every target has.
    """

    def __init__(self, seed, feed):
        self.rng, self._feed = np.random.default_rng(seed), feed
        self.inputs, self.outputs = {}, {}
        self.blocks, self.needs = [], set()
        self.exact = set()  # the outputs that no rounding reaches
        self.has_steps = False  # whether a rounding can tip a choice that later layers read
        self.batch = self.pick(1, 1, 1, 1, 2, 3)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return self.rng.random() < share

    def width(self):
        return self.pick(2, 3, 4, 5, 6, 8, 8, 12, 16, 17)

    def input(self, shape, dtype, draw):
        name = f"in{len(self.inputs)}"
        self.inputs[name] = Input(tuple(shape), dtype, draw)
        return self._feed(name, self.inputs[name])

    def reals(self, *shape):
        """Centred, all positive, or far from zero, as features, pixels and sensors are."""
        low, high = self.pick((-1, 1), (-1, 1), (0, 1), (0, 255), (-40, 10), (-0.01, 0.01), (2, 5))
        x = self.input(shape, "float32", lambda rng, size: rng.uniform(low, high, size))
        x = self.rounded(x)
        return x if high == 1 else self.rounded((x - (low + high) / 2) * (2 / (high - low)))

    def integers(self, low, high, *shape, dtype="int32"):
        return self.input(shape, dtype, lambda rng, size: rng.integers(low, high, size))

    def output(self, x, exact=False):
        name = f"out{len(self.outputs)}"
        self.outputs[name] = x
        self.exact |= {name} if exact else set()

    def rounded(self, x):
        return tf.identity(x, ROUNDED)

    def gains(self, count):
        """Trained channels differ in size, and now and then one is dead or has its sign turned."""
        gains = 2.0 ** self.rng.uniform(-1, 1, count) if self.chance(0.5) else np.ones(count)
        if self.chance(0.3):
            gains = 2.0 ** self.rng.uniform(-4, 1.5, count)
        if count > 3 and self.chance(0.15):
            gains[self.rng.integers(count)] *= self.pick(0, 1e-7, -1, 6)
        return gains.astype("float32")

    def offsets(self, *shape):
        return self.rng.normal(0, 0.3, shape).astype("float32")

    def weights(self, *shape, taps=None):
        """The last axis is that of the output channels."""
        values = self.rng.normal(size=shape) * np.sqrt(2 / (taps or np.prod(shape[:-1])))
        return tf.constant(values * self.gains(shape[-1]), "float32", name=WEIGHTS)

    def activation(self, x):
        kinds = _COMMON_ACTIVATIONS if self.chance(0.6) else _RARE_ACTIVATIONS
        if kinds is _RARE_ACTIVATIONS:
            x = self.rounded(x)
        return self.rounded(self.pick(*kinds)(x))

    def biased(self, x):
        count = x.shape[-1]
        if self.chance(0.25):  # a batch normalization
            x = x * self.gains(count)
        return tf.nn.bias_add(x, self.offsets(count)) if self.chance(0.8) else x

    def linear(self, x, width=None):
        """Along the last axis, in each of the ways that Keras versions write it."""
        weights = self.weights(x.shape[-1], width or self.width())
        forms = (tf.matmul, lambda a, b: tf.tensordot(a, b, 1), _einsum)
        return self.biased(self.pick(*forms)(x, weights))

    def dense(self, x, width=None):
        return self.activation(self.linear(x, width))

    def project(self, x, width=None):
        return self.rounded(self.linear(x, width))

    def grow(self, x, blocks):
        block = self.pick(*blocks)
        self.blocks.append(block.__name__)
        with tf.name_scope(block.__name__):
            return block(self, x)


def _einsum(x, weights):
    return tf.einsum("...a,ab->...b", x, weights)
