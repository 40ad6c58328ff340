"""The ways in which a report is printed: text, JSON, SARIF and GitHub annotations."""
