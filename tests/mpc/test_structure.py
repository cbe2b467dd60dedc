import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.errors import IntegrityError
from fedward_core.mpc.structure import Structure
from fedward_core.mpc.wire import parse

HEAD = {"kind": "product", "channels": 2, "kernel": [4, 4]}


def described(*layers, input_shape=(3, 4, 4)):
    steps = [{"layer": layer, "sources": layer.get("from", [index])} for index, layer in enumerate(layers)]
    for step in steps:
        step["layer"] = {key: value for key, value in step["layer"].items() if key != "from"}
    return json.dumps({"input_shape": input_shape, "steps": steps}).encode()


@pytest.mark.parametrize(
    "description",
    [
        b"[" * 100_000,
        described(),
        described({"kind": "relu"}),
        described({**HEAD, "kernel": [5, 5]}),
        described({**HEAD, "kernel": [1, 1]}),
        described({**HEAD, "groups": 2}),
        described({**HEAD, "from": [1]}),
        described({**HEAD, "channels": 2**24}),
        described({"kind": "add"}, HEAD),
        described(HEAD, {"kind": "add", "from": [0, 1]}, HEAD),
        described({"kind": "max", "axis": 0, "windows": [[0], [1], [2], [4]]}, HEAD),
        described({"kind": "mean", "axis": 0, "windows": [[0, 1]] * 4, "divisors": [1] * 4}, HEAD),
        described({"kind": "mean", "axis": 0, "windows": [[0, 1]] * 4, "divisors": [2]}, HEAD),
        described({"kind": "rearrange", "shape": [4, 4, 4], "loops": [[48, 1]]}, HEAD),
        described({"kind": "rearrange", "shape": [4, 4, 3], "loops": [[48, 1]], "start": 1}, HEAD),
        described({"kind": "rearrange", "shape": [4, 4, 3], "loops": [[48, -1]], "start": 47}, HEAD),
        described({"kind": "concat", "from": []}, HEAD),
        described(HEAD, {"kind": "concat", "from": [0, 1]}, HEAD),
        described(HEAD, {"kind": "multiply", "from": [0, 1]}, HEAD),
        described(HEAD, {"kind": "matmul", "from": [0, 1]}, HEAD),
        described({"kind": "softmax"}, HEAD, input_shape=(2**14 + 1, 4, 4)),
        described({"kind": "max", "axis": 0, "windows": [[0]] * 4}, HEAD, input_shape=(3, 2**27, 4)),
    ],
    ids=lambda _: "",
)
def test_a_structure_that_cannot_run_or_is_too_large_is_refused(description):
    with pytest.raises(IntegrityError, match="no valid Structure"):
        parse(Structure, description)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(side=st.integers(4, 900), images=st.integers(0, 1024))
def test_batches_cover_the_images_evenly_within_the_bound(side, images):
    structure = parse(Structure, described({**HEAD, "stride": [side, side]}, input_shape=(3, side, side)))
    sizes = structure.batch_sizes(images)
    assert sum(sizes) == images
    assert all(max(sizes) - 1 <= size <= structure.batch_size and size > 0 for size in sizes)
    assert parse(Structure, structure.model_dump_json().encode()).steps == structure.steps
