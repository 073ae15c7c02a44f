# WSRPN's detector on the best 2,000 of P¹, with no refiner.
extends: wsrpn-edge-boxes
nodes:
  edges: {source: responses, inputs: {features: features}}
