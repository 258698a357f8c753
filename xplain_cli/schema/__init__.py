"""What each column must hold for a model, and the conversion and validation of cells."""
