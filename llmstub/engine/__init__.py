"""What a call gets, as plain functions with no I/O.

``request`` parses the bytes, ``select`` chooses a step and ``render`` makes a plan of it.
``decide`` runs the last two, and returns all that the server needs to log and deliver the call.
"""
