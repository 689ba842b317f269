"""Scripts made from real traffic: ``record`` as it happens, ``import`` from a file."""
