"""Published PyTorch weights, loaded into Keras models. They come from the Hugging Face Hub unless a file is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import keras
import numpy as np
from safetensors.numpy import load_file

from benchmarks.models import text

RESNET18 = "timm/resnet18.a1_in1k"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_DISTILBERT_BASE = "distilbert/distilbert-base-uncased"  # The tuned model keeps its tokenizer.
_PIXEL_MEAN, _PIXEL_SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]) * 255

Weights = Mapping[str, np.ndarray]


def resnet18(path: str | None = None) -> keras.Model:
    """Takes RGB `image`s in 0..255, of any size, and returns the `logits` of ImageNet's classes."""
    weights = load_file(path or _download(RESNET18, "model.safetensors"))
    image = keras.Input((None, None, 3), name="image")
    x = keras.layers.Normalization(mean=_PIXEL_MEAN, variance=_PIXEL_SPREAD**2)(image)
    x = keras.layers.ReLU()(_convolve(x, weights, "conv1", "bn1", stride=2))
    # After a ReLU, padding with zeros changes no maximum.
    x = keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
    for name in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        halves = f"{name}.downsample.0.weight" in weights
        y = keras.layers.ReLU()(_convolve(x, weights, f"{name}.conv1", f"{name}.bn1", stride=1 + halves))
        y = _convolve(y, weights, f"{name}.conv2", f"{name}.bn2", stride=1)
        shortcut = _convolve(x, weights, f"{name}.downsample.0", f"{name}.downsample.1", stride=2) if halves else x
        x = keras.layers.ReLU()(y + shortcut)
    head = keras.layers.Dense(1000)
    model = keras.Model(image, {"logits": head(keras.layers.GlobalAveragePooling2D()(x))})
    _assign(head, weights, "fc")
    return model


def distilbert(path: str | None = None) -> keras.Model:
    """Takes what `tokenize` gives, and returns the `logits` of a negative and of a positive sentiment."""
    weights = load_file(path or _download(DISTILBERT, "model.safetensors"))
    inputs, first = text.encoder(layers=6, width=768, heads=12, vocabulary=text.VOCABULARY, max_length=512)
    hidden = keras.layers.Dense(768, "relu", name="pre_classifier")(first)
    model = keras.Model(inputs, {"logits": keras.layers.Dense(2, name="classifier")(hidden)})

    embeddings = "distilbert.embeddings"
    sources = {
        "embeddings_norm": [f"{embeddings}.LayerNorm"],
        "pre_classifier": ["pre_classifier"],
        "classifier": ["classifier"],
    }
    parts = {
        "attention": [f"attention.{part}_lin" for part in ("q", "k", "v", "out")],
        "norm0": ["sa_layer_norm"],
        "widen": ["ffn.lin1"],
        "narrow": ["ffn.lin2"],
        "norm1": ["output_layer_norm"],
    }
    for index in range(6):
        for part, names in parts.items():
            sources[f"block{index}_{part}"] = [f"distilbert.transformer.layer.{index}.{name}" for name in names]
    for layer, names in sources.items():
        _assign(model.get_layer(layer), weights, *names)
    tables = [weights[f"{embeddings}.{kind}_embeddings.weight"] for kind in ("word", "position")]
    model.get_layer("embeddings").set_weights(tables)
    return model


def tokenize(sentences: Sequence[str]) -> dict[str, np.ndarray]:
    """DistilBERT's `ids` and `mask`, padded to the longest sentence."""
    from tokenizers import Tokenizer  # Version 1. ResNet-18 does without this package.

    tokenizer = Tokenizer.from_file(_download(_DISTILBERT_BASE, "tokenizer.json")).compile()
    ids = keras.utils.pad_sequences([list(tokenizer.encode(each).ids) for each in sentences], padding="post")
    return {"ids": ids, "mask": (ids > 0).astype(np.int32)}


def _download(repository: str, name: str) -> str:
    from huggingface_hub import hf_hub_download  # Not needed for a local file.

    return hf_hub_download(repository, name)


def _convolve(x: keras.KerasTensor, weights: Weights, name: str, norm_name: str, stride: int) -> keras.KerasTensor:
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
    convolution = keras.layers.Conv2D(kernel.shape[-1], len(kernel), stride, use_bias=False)
    norm = keras.layers.BatchNormalization(epsilon=1e-5)
    # PyTorch pads both sides alike, which "same" does not do at a stride of 2.
    y = norm(convolution(keras.layers.ZeroPadding2D(len(kernel) // 2)(x)))
    convolution.set_weights([kernel])
    norm.set_weights([weights[f"{norm_name}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")])
    return y


def _assign(layer: keras.layers.Layer, weights: Weights, *names: str) -> None:
    """Give a layer the weight and the bias of each named module. PyTorch stores matrices transposed."""
    arrays = [weights[f"{name}.{part}"].T for name in names for part in ("weight", "bias")]
    layer.set_weights([array.reshape(target.shape) for array, target in zip(arrays, layer.weights, strict=True)])
