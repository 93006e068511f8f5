"""For error messages, which quote recipes, datasets and feeders."""


def escaped(text: object) -> str:
    """One line that cannot drive a terminal, and in which no character is invisible."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))
