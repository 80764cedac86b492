"""Planning for the output mode `changes`, in which a sink's table equals the batch answer."""
