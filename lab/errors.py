"""The error for faults that the user can mend."""


class InputError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do."""
