"""Find which saved objects make the model's chain, from how the table fits them."""
