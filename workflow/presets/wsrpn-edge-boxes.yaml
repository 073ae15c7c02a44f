# WSRPN's detector on 2,000 Edge Boxes of colour edges, in place of its own proposals.
extends: oicr
nodes:
  p0: {kind: windows}
  edges: {kind: edges, source: gradient}
  proposals:
    kind: edge_boxes
    inputs: {windows: p0, edges: edges}
    count: 2000
    nms: 0.75
