"""The errors that users and converters see."""


class ConversionError(ValueError):
    """The model or the options cannot be used. The message names the cause and the remedy."""


class Unsupported(Exception):
    """Raised by a converter to leave its node in TensorFlow. The message is the reason in the report."""


class NodeRefused(Exception):
    """An `Unsupported`, with the name of the node at fault."""

    def __init__(self, node: str, reason: str) -> None:
        super().__init__(f"{node}: {reason}")
        self.node, self.reason = node, reason


class BuildError(Exception):
    """TensorRT did not build a plan."""


class Fallback(Exception):
    """An engine does not answer this call, so the segment's TensorFlow ops must. `reason` keys the counter."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class GuardFailed(Fallback):
    """The engine ran, and found that its inputs break a condition that it checks."""

    def __init__(self) -> None:
        super().__init__(
            "guard", "its inputs fail an assertion, or hold a value (such as a bad index) it cannot handle"
        )
