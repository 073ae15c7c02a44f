# "Learning from Counting" with 2,000 Edge Boxes of colour edges in the counter's place.
extends: c-midn
nodes:
  p0: {kind: windows}
  edges: {kind: edges, source: gradient}
  proposals:
    kind: edge_boxes
    inputs: {windows: p0, edges: edges}
    count: 2000
    nms: 0.75
