"""The kinds of node, grouped by pipeline step. base.py has their interfaces, and registry.py their names.

The default method runs features/ → localization/ → heads/voter/ → results/. proposals/ makes P⁰, P¹ and P².
Planning imports each kind for its settings, so a kind imports torch, Numba and OpenCV only where it computes.
"""
