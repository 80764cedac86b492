"""From a logical plan to the dataflow graph."""
