# The base preset that the other variants extend.
extends: wsrpn-dino
