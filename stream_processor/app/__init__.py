"""The composition root: opens connections and runs the roles."""
