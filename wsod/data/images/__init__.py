"""Decoding and metadata of still images and videos."""
