"""Tensor maths that knows nothing about text."""
