"""Find or build an environment with the library versions that saved a model.

All of this runs before NumPy is imported, so that a command that moves on has paid for nothing.
"""
