"""Chooses among candidates, by what their real artifacts do on the select samples."""
