"""A recurrent tagger with seeded random weights. It takes int32 `ids`, of any batch size and length."""

from __future__ import annotations

import keras

from benchmarks.models.text import VOCABULARY
from benchmarks.models.transformer import randomised


def tagger(layers: int = 2, units: int = 256, tags: int = 17, vocabulary: int = VOCABULARY) -> keras.Model:
    """Bidirectional LSTMs that skip the padding id 0, and give each token's `tags` as probabilities."""
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32", name="ids")
    x = keras.layers.Embedding(vocabulary, units, keras.initializers.RandomNormal(0, 1))(ids)
    for _ in range(layers):
        x = keras.layers.Bidirectional(keras.layers.LSTM(units, return_sequences=True))(
            x, mask=keras.ops.not_equal(ids, 0)
        )
    return randomised(keras.Model(ids, {"tags": keras.layers.Dense(tags, "softmax")(x)}))
