"""The ways to compute Shapley values, and the planner that chooses among them."""
