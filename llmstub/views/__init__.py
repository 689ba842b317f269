"""A log made plain for people: in the terminal and as a page."""
