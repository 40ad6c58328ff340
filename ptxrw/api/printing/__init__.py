"""Reports as text, for the command line, `print` and notebooks alike."""
