"""Let Python call a model that is one engine without TensorFlow's executor, which takes longer than many engines."""
