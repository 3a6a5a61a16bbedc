"""Waiting for something that another thread or process does."""

import time


def wait_until(condition):
    """The first true result of `condition()`. The suite's timeout is the only limit."""
    while not (result := condition()):
        time.sleep(0.005)  # Only leaves the processor to others.
    return result
