"""The cooperative game behind a Shapley value: players, backgrounds and the value function."""
