"""The one path from a study's files to its result, for the commands and for Python alike."""
