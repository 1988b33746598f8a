"""Row access for each kind of table."""
