"""Ask a model about the same data again, without hearing the same warnings."""

import warnings


def already_warned() -> "warnings.catch_warnings[None]":
    """Silence warnings about data, such as unseen categories, that an earlier pass has given."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)
