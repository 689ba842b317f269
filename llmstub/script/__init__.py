"""Steps, their strings and files, and the player. No I/O but reading a file."""
