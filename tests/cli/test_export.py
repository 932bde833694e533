"""`convac export`."""

import json

import onnx

import convac
from convac import Architecture, ConvAC, Geometry


def test_it_writes_the_model_and_prints_its_description(run, tmp_path):
    model, output = tmp_path / "model.safetensors", tmp_path / "model.onnx"
    convac.save(ConvAC(Architecture(Geometry.square((2, 3)), outputs=4)), model)
    result = run("export", model, "-o", output)
    assert json.loads(result.out)["input"]["shape"] == ["batch", 2, 3]
    assert [each.name for each in onnx.load(output).graph.output] == ["scores"]

    before = model.read_bytes()
    assert run("export", model, "-o", model).code == 1
    assert model.read_bytes() == before
