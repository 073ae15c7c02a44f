extends: lstm-cctc-cpu
nodes:
  counter: {per_class: false}
