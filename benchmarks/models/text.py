"""Text transformers with seeded random weights. Each takes int32 `ids`, of any batch size and length."""

from __future__ import annotations

import keras
import numpy as np
from keras import ops

from benchmarks.models.transformer import block, randomised

VOCABULARY = 30522


def tokens(batch: int, length: int, vocabulary: int = VOCABULARY, seed: int = 0) -> dict[str, np.ndarray]:
    """`ids` and `mask` for sentences of several lengths, padded with zeros. The first fills its row."""
    rng = np.random.default_rng(seed)
    lengths = np.array([length, *rng.integers(1, length + 1, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int32)
    return {"ids": rng.integers(1, vocabulary, (batch, length), np.int32) * mask, "mask": mask}


class Embeddings(keras.layers.Layer):
    """The sum of each token's vector and its position's."""

    def __init__(self, vocabulary: int, max_length: int, width: int) -> None:
        super().__init__(name="embeddings")
        self.words = keras.layers.Embedding(vocabulary, width)
        self.positions = keras.layers.Embedding(max_length, width)

    def build(self, shape: tuple[int | None, ...]) -> None:
        self.words.build(shape)
        self.positions.build(shape[1:])

    def call(self, ids: keras.KerasTensor) -> keras.KerasTensor:
        return self.words(ids) + self.positions(ops.arange(ops.shape(ids)[1]))


def encoder(
    layers: int, width: int, heads: int, vocabulary: int, max_length: int
) -> tuple[dict[str, keras.KerasTensor], keras.KerasTensor]:
    """BERT's inputs, and the final state of its first token."""
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ("ids", "mask")}
    x = Embeddings(vocabulary, max_length, width)(inputs["ids"])
    x = keras.layers.LayerNormalization(epsilon=1e-12, name="embeddings_norm")(x)
    visible = ops.expand_dims(inputs["mask"] > 0, 1)
    for index in range(layers):
        x = block(x, heads, f"block{index}", norm_first=False, epsilon=1e-12, attention_mask=visible)
    return inputs, x[:, 0]


def bert(
    layers: int = 12, width: int = 768, heads: int = 12, vocabulary: int = VOCABULARY, max_length: int = 512
) -> keras.Model:
    """BERT-base by default. It also takes an int32 `mask`, which is 0 for padding, and returns `pooled`."""
    keras.utils.set_random_seed(0)
    inputs, first = encoder(layers, width, heads, vocabulary, max_length)
    return randomised(keras.Model(inputs, {"pooled": keras.layers.Dense(width, "tanh")(first)}))


def decoder(
    layers: int = 12, width: int = 768, heads: int = 12, vocabulary: int = 50257, max_length: int = 1024
) -> keras.Model:
    """A causal decoder, of GPT-2's size by default. It returns the `logits` of the token after the last."""
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32", name="ids")
    x = Embeddings(vocabulary, max_length, width)(ids)
    for index in range(layers):
        x = block(x, heads, f"block{index}", norm_first=True, epsilon=1e-5, use_causal_mask=True)
    last = keras.layers.LayerNormalization(epsilon=1e-5)(x[:, -1])
    return randomised(keras.Model(ids, {"logits": keras.layers.Dense(vocabulary, use_bias=False)(last)}))
