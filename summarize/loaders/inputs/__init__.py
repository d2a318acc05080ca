"""The inputs of a loaded model: the sizes that the user gave, and guesses for the rest."""
