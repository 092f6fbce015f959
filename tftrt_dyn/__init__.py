"""Convert TensorFlow SavedModels to run on TensorRT, with dynamic shapes."""
