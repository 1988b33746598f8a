"""Each kind of data that ``fit`` takes, as stacks of batches."""
