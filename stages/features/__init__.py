"""Backbones, and the feature maps that they compute."""
