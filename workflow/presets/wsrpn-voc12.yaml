# WSRPN on VOC 2012.
extends: wsrpn
every:
  region_head:
    train: {steps: 80000, drop_at: 0.75}
