"""CSV files as people save them: ``text`` decodes, ``grid`` finds the table, ``rows`` splits it
into cells, ``cells`` reads numbers, and ``table`` puts them together."""
