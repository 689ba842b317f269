"""Driving a stub from a test: ``Stub``, the pytest fixture, ``run`` and ``crashtest``."""
