"""The optional peepholes, which run only when they are selected."""
