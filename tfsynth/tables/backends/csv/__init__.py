"""CSV files as people save them: ``grid`` finds the table, ``rows`` splits it into cells,
``cells`` judges each column, and ``table`` puts them together."""
