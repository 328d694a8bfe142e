"""How each family of ops becomes TOSA, on floats, on plain integers and on codes."""
