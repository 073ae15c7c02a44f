extends: lstm-cctc-cpu
nodes:
  counter: {scans: 1}
