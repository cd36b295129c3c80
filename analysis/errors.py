"""The errors for faults that the user can mend."""


class TableError(ValueError):
    """A bad table, or a bad question of one. The message says what, where, and what to do."""


class NoLawError(TableError):
    """The runs cannot identify a law. The message says why."""
