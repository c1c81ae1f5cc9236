"""Makes digits.onnx and digits.npz. Needs scikit-learn.

The data is the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
UCI Machine Learning Repository, https://doi.org/10.24432/C50P49, licensed CC BY 4.0, as scikit-learn ships it.
digits.npz holds the quarter of it that the model is not trained on.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import hetero_async as ha
from hetero_async import ops

HERE = Path(__file__).parent
DARKEST = 16.0

pixels, labels = load_digits(return_X_y=True)
train_pixels, test_pixels, train_labels, test_labels = train_test_split(pixels, labels, random_state=0)
network = MLPClassifier([64], max_iter=600, random_state=0).fit(train_pixels / DARKEST, train_labels)
first, second = (
    [array.astype(np.float32) for array in layer] for layer in zip(network.coefs_, network.intercepts_, strict=True)
)

scaled = ops.div(ops.parameter(["batch", 64], name="pixels"), DARKEST, name="scaled")
hidden = ops.relu(ops.gemm(scaled, *first, name="dense"), name="hidden")
ha.save_model(ha.Model(ops.gemm(hidden, *second, name="logits"), name="digits"), HERE / "digits.onnx")
np.savez_compressed(HERE / "digits.npz", pixels=test_pixels.astype(np.uint8), labels=test_labels.astype(np.uint8))
