"""What ptxas would refuse, and why. `checks` is the way in."""
