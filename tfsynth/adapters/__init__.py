"""Turns whatever ``model.fit`` takes into batches."""
