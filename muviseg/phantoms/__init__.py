"""Procedural patients and scanners: the starter model's training data, the demo and the tests."""
