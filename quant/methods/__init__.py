"""The accuracy methods. Each is a pass of its own."""
