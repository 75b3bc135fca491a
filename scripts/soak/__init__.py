"""Flows, commands and receipts together on 127.0.0.1, with restarts, clock steps, loss and junk.

One more flow, in a network namespace of its own, loses its interface, its outputs and its log.
Nothing authentic that arrived may be lost, nothing forged may be delivered, continued files must
be whole, and memory must be flat. It needs a C compiler and the tests' Python packages. Run it from
the repository's root, as `target/venv/bin/python -m scripts.soak`.
"""
