"""Obligations, the solver ladder and counterexamples."""
