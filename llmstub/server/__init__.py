"""The ASGI app and the process around it. Start at ``app.py``."""
