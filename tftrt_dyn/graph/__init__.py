"""TensorFlow graphs: reading, simplifying, cutting and writing them. Nothing here touches TensorRT."""
