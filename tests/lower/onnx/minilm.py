"""MiniLM as ONNX Runtime's optimisers and quantisers leave it. Each function writes a file."""

import numpy as np
import onnx
import onnxruntime


def original():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def inputs(batch, length, seed=0):
    """The sentences have several lengths."""
    ids = np.random.default_rng(seed).integers(1000, 30_000, (batch, length))
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def optimised(source, path, level):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = onnxruntime.GraphOptimizationLevel(level), 4
    settings.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(str(source), settings, ["CPUExecutionProvider"])


def fused(source, path):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def in_8_bits(source, path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, path, reduce_range=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def calibrated(source, path, form):
    from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

    batches = iter([inputs(2, 16, seed) for seed in range(2)])

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    kinds = ["MatMul", "Gather", "Mul"]  # An Add holds the mask, whose range would leave nothing of the scores.
    options = {"activation_type": QuantType.QUInt8, "reduce_range": True, "op_types_to_quantize": kinds}
    quantize_static(source, path, Reader(), QuantFormat[form], **options)


def in_4_bits(source, path, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source)
    if "op_types_to_quantize" in options:  # For a table it raises the opset to 21, but converts no node.
        model = onnx.version_converter.convert_version(model, 21)
    quantiser = MatMulNBitsQuantizer(model, block_size=32, **options)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))
