"""Rewrites from float to float: prepare-lifting, fusion, recognition and lifting."""
