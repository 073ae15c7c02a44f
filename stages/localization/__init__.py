"""Weakly supervised localization: from image tags to seed masks and class maps.

The default method runs three nodes in order:

1. survey/ measures a sample of the images and selects the seed method, which the settings call the cue.
2. discovery/ fits that method. discovery/seed_methods.py defines the interface and its three implementations.
3. class_maps/ trains a patch classifier on the seed masks, and then on its own masks.

stages/heads/voter/ then splits the class maps into instances and learns to regress their boxes.
"""
