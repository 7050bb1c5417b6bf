"""Pure algorithms that map arrays and state to results, without I/O or clock access."""
