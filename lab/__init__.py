"""Instruments shared by tests, fault scripts and benchmarks. Not part of the wheel."""
