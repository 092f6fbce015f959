"""The engine op and all that runs behind it. Nothing here imports TensorFlow: it also runs in C++ hosts."""
