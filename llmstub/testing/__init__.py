"""Driving a stub from a test: ``Stub``, the pytest fixture and ``run``."""
