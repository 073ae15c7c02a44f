# "Learning from Counting" with one scan, along the rows.
extends: lstm-cctc
nodes:
  counter: {scans: 1}
