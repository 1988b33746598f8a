"""The error of a table that is no longer what it was."""


def changed(name: str) -> RuntimeError:
    return RuntimeError(
        f"{name} has changed since it was opened, so the same seed would give other records. "
        "Make a new Sample to draw from its present rows, or sample a copy that stays still."
    )
