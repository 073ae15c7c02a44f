# WSRPN on ImageNet detection.
extends: wsrpn
every:
  region_head:
    train: {batch: 32, steps: 20000, drop_at: 0.75}
