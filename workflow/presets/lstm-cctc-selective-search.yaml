# "Learning from Counting" with Selective Search in the counter's place, which is C-MIDN itself.
extends: c-midn
