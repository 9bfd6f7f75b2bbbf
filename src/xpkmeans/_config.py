"""`show_config`."""


def show_config() -> None:
    """Print versions, threads, the vector width, the devices, and why any engine is unavailable."""
