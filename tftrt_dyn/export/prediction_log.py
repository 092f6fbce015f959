"""Serving's warm-up file, written without Serving's Python package."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from tftrt_dyn.samples import Feed

WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
MOST_RECORDS = 1000  # Serving refuses a model that has more.

# Field numbers, from prediction_log.proto, predict.proto and model.proto.
_PREDICT_LOG, _REQUEST, _MODEL_SPEC, _SIGNATURE_NAME, _INPUTS, _KEY, _VALUE = 6, 1, 1, 3, 2, 1, 2


class Request(NamedTuple):
    signature: str
    feed: Feed


def write_requests(path: Path, requests: Iterable[Request]) -> None:
    path.parent.mkdir(exist_ok=True)
    try:
        with tf.io.TFRecordWriter(str(path)) as writer:
            for request in requests:
                writer.write(_prediction_log(request))
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def _prediction_log(request: Request) -> bytes:
    fields = [_field(_MODEL_SPEC, _field(_SIGNATURE_NAME, request.signature.encode()))]
    for name, array in request.feed.items():
        tensor = tf.make_tensor_proto(array).SerializeToString()
        fields.append(_field(_INPUTS, _field(_KEY, name.encode()) + _field(_VALUE, tensor)))
    return _field(_PREDICT_LOG, _field(_REQUEST, b"".join(fields)))


def _field(number: int, contents: bytes) -> bytes:
    """A length-delimited protobuf field."""
    header, size = [number << 3 | 2], len(contents)
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + contents
