"""The steps in which threads wait for each other, and the detection of deadlock."""
