"""The one exception that Packlane raises for input it cannot use."""


class PacklaneError(Exception):
    """A bad file, option or prompt. The message names the input and the cause."""
