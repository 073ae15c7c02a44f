# "Learning from Counting" with two scans, along the rows and down the columns.
extends: lstm-cctc
nodes:
  counter: {scans: 2}
