"""Reads one register with tt-exalens for each line of standard input: translated `X,Y`, then the address."""

import sys

from ttexalens.tt_exalens_init import init_ttexalens
from ttexalens.tt_exalens_lib import read_word_from_device

device = init_ttexalens().devices[0]
tiles = {"{},{}".format(*tile.to("translated")): tile for tile in device.get_block_locations("functional_workers")}
for name, address in map(str.split, sys.stdin):
    read_word_from_device(tiles[name], int(address))
