"""A result as files, pictures and a table."""
