"""Export a run's detector as one ONNX file. Each model's ONNX form lies beside that model."""
