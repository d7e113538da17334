"""Breaks a real deployment during traffic, records what callers saw, and checks the record."""
