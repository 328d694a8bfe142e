"""One function for each kind of op: `(builder, op, operands, result type) -> Tensor`."""
