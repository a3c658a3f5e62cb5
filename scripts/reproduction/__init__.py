"""The papers' tables as runs, for scripts/reproduce.py."""
