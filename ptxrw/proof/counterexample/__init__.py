"""Finds inputs on which two kernels differ, checks that the difference is real, and explains it."""
