"""What a record's bytes mean, for the formats that only frame them."""
