"""Internal: turns a graph into TOSA 1.0 and SCF, and writes them."""
