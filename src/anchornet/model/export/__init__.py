"""A model as one ONNX graph, which is recorded from the code that predicts. docs/architecture.md says how."""
