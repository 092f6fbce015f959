"""What loader.c calls. Like the runtime, it does not import TensorFlow."""

import json
from dataclasses import asdict

from tftrt_dyn import stats


def stats_json() -> str:
    return json.dumps([asdict(each) for each in stats()])
