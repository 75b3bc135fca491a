"""Flows, commands and receipts together on 127.0.0.1, with restarts, loss and junk.

Nothing authentic that arrived may be lost, nothing forged may be delivered, and memory must be
flat. Run it from the repository's root, as `python3 -m scripts.soak`.
"""
