# Bilen and Vedaldi's WSDDN on Edge Boxes, with the backbone and schedule of `oicr`.
extends: wsrpn-edge-boxes
nodes:
  detector: {method: wsddn}
