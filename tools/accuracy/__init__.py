"""Measures the error of every elementwise function on every input."""
