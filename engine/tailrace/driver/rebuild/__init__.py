"""Building a changed query's state from the sources' history, and handing over to it."""
