"""PySpark's conventions for calling the user's functions. This runs on the executors."""

import warnings

# PySpark says this on each import. The parts that depend on pandas are tested with ours.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
