"""scikit-learn to ONNX. Imported only when training."""
