"""The errors that a user is meant to read."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user gave is wrong. The message says where, what, and what to do."""


def refuse_newer(what: object, found: int, known: int) -> None:
    """Refuse stored data whose format version is newer than this release reads."""
    if found > known:
        raise InputError(f"{what} has format {found}, and this kernelpipe reads up to {known}. Upgrade it.")


def suggest(word: object, known: Iterable[str]) -> str:
    """Return a sentence with the known word that was probably meant, or with all of them."""
    choices = sorted(known)
    folded = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower(), folded, n=1)
    return f"Did you mean '{folded[close[0]]}'?" if close else f"Choose from: {', '.join(choices)}."
