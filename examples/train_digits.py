"""Trains a small CNN with batch norm on scikit-learn's 8x8 digits, and saves what tosaq takes.

The data is the UCI set of handwritten digits (Alpaydin and Kaynak, 1998), which scikit-learn ships.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

EVALUATION_SAMPLES, CALIBRATION_SAMPLES = 400, 200


def main(folder: Path, epochs: int) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import keras
    from keras import layers

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.images))
    images, labels = (digits.images[order, ..., None] / 16).astype("float32"), digits.target[order]
    test, train = slice(EVALUATION_SAMPLES), slice(EVALUATION_SAMPLES, None)

    keras.utils.set_random_seed(0)
    x = image = keras.Input((8, 8, 1), name="image")
    for layer in (
        layers.Conv2D(16, 3, padding="same", use_bias=False, name="conv"),
        layers.DepthwiseConv2D(3, padding="same", use_bias=False, name="depthwise"),
        layers.Conv2D(32, 3, strides=2, use_bias=False, name="reduce"),
    ):
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(layer(x)))
    scores = layers.Dense(10, activation="softmax", name="classify")(layers.Flatten()(x))
    model = keras.Model(image, {"scores": scores}, name="digits")
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    print(f"Training for {epochs} epochs ...", flush=True)
    model.fit(images[train], {"scores": labels[train]}, epochs=epochs, verbose=0)

    folder.mkdir(parents=True, exist_ok=True)
    model.export(folder / "saved_model", verbose=False)
    np.save(folder / "calibration.npy", images[train][:CALIBRATION_SAMPLES])
    np.savez(folder / "evaluation.npz", image=images[test], labels=labels[test])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()
    main(arguments.folder, arguments.epochs)
