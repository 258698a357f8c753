"""Model + background + players: the value of a coalition."""
