import re
from pathlib import Path

from tftrt_dyn.network import Network, dims, registry

PAGE = (Path(__file__).parents[1] / "docs" / "writing-a-converter.md").read_text(encoding="utf-8")


def test_the_example_registers_a_converter_that_passes_its_own_checks():
    before = dict(registry.converters())
    namespace = {"__name__": "example"}
    try:
        for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
            exec(block, namespace)
        assert registry.converters()["BroadcastArgs"].function is namespace["broadcast_args"]
    finally:
        registry.converters().clear()
        registry.converters().update(before)


def test_the_names_on_the_page_exist():
    net = Network()
    owners = {"net": net, "x": net.constant(0), "dims": dims}
    named = re.findall(r"`(net|x|dims)\.(\w+)", PAGE)
    assert named
    assert not [f"{owner}.{name}" for owner, name in named if not hasattr(owners[owner], name)]
