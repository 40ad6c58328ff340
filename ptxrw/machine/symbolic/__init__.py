"""The same machine over terms: one run stands for all contents of the free buffers and all `null` scalars."""
