"""Is kernel B equivalent to kernel A? `strategies.decide` answers a `problem.Problem`."""
