"""Small ONNX models for tests, and running them without compiling."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ir
from ir.formats.onnx.model import read_model


def parse(text, opset=18, **stored):
    """A model from ONNX's own text form, with the keywords as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in stored.items())
    return model


def one_node(op_type, opset, /, inputs, outputs=1, stored=(), **attributes):
    """A model and its feeds. An input that is None is left out, and those at the `stored` positions are weights."""
    domain, _, op_type = op_type.rpartition(".")
    names = ["" if value is None else f"in{position}" for position, value in enumerate(inputs)]
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    weights = [numpy_helper.from_array(feeds.pop(names[at]), names[at]) for at in stored if names[at]]
    results = [f"out{position}" for position in range(outputs)] if isinstance(outputs, int) else outputs
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    returned = [helper.make_empty_tensor_value_info(name) for name in results if name]
    imports = [helper.make_opsetid(name, version) for name, version in {"": 21, domain: opset}.items()]
    graph = helper.make_graph([node], "test", declared, returned, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=imports), feeds


def in_onnxruntime(model, feeds, level=0):
    """The outputs in order. `level` is that of its optimiser."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = onnxruntime.GraphOptimizationLevel(level), 4
    settings.intra_op_num_threads = 1  # The order of its sums depends on their number.
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, settings, ["CPUExecutionProvider"]).run(None, feeds)


def interpret(model, feeds):
    """The outputs in order, from the reference interpreter."""
    translation = read_model(model).translate({each.name: feeds[each.name] for each in model.graph.input})
    given = {name: value for name, value in feeds.items() if name not in translation.static}
    return list(ir.evaluate(translation.graph, given).values())


def assert_same(ours, theirs, tolerance=1e-4):
    assert len(ours) == len(theirs)
    for got, wanted in zip(ours, theirs, strict=True):
        if isinstance(wanted, list):
            assert_same(got, wanted, tolerance)
        else:
            np.testing.assert_allclose(np.asarray(got), wanted, tolerance, tolerance, strict=True)
