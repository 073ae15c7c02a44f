# The LSTMs give only a count, and the points are the centers of foreground clusters.
extends: free-lstm.yaml
nodes:
  counter: {width: 32, centres: true}
