# WSRPN's detector on Selective Search, in place of its own proposals.
extends: oicr
