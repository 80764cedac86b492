"""The compiled graph and the messages about it: where planner, driver and executor meet."""
