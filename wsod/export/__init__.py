"""Writers for dataset formats, annotation tools and ONNX."""
