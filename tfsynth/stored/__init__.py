"""Sources of records that are kept somewhere: a store, which rows, and which order."""
