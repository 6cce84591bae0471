"""The one exception that margpl raises on purpose."""


class InputError(ValueError):
    """The input cannot give a right answer. The message names the cause and, if there is one, the remedy."""
