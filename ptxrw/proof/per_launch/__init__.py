"""The proof under a launch: both kernels run over terms, and the memories that they leave are compared."""
