"""ONNX Runtime's own operators, of the domain `com.microsoft`.

The onnx package has no schemas for them, so each signature here has the defaults, and says what is required.
"""

from ir.formats.onnx.operators.microsoft import attention, blocks, dynamic, fusions, grouped, qlinear  # noqa: F401
