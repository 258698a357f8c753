"""Ways to compute contributions, and the choice among them."""
