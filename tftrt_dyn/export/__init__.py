"""Layouts for model servers, and the C loader that gives a C++ host the engine op."""
