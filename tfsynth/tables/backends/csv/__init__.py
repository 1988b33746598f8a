"""CSV files as people save them: ``text`` decodes, ``grid`` finds the table, ``rows`` splits it
into cells, ``cells`` reads numbers, ``exact`` keeps every digit, and ``table``
puts them together."""
