"""Scripts: their format, reading them from strings and files, and checking them."""
