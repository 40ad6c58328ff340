"""The pass interface, the rule language and the fix loop."""
