"""The instructions of the tensor cores."""
