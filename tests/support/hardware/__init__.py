"""Holds the meanings of register-only instructions against a GPU, or against a recording of one."""
