"""Columns and blocks, and the one way between them and Arrow, pandas, Polars and NumPy."""
