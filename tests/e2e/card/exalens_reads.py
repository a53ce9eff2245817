"""Prints as JSON the tiles that tt-exalens finds on a Blackhole, and one tile's registers by the agent's names.

The argument is the tile's logical coordinates.
"""

import json
import sys
import time

from ttexalens.context import NocId
from ttexalens.coordinate import OnChipCoordinate
from ttexalens.debug_bus_signal_store import DebugBusSignalDescription
from ttexalens.tt_exalens_init import init_ttexalens
from ttexalens.tt_exalens_lib import read_register, read_word_from_device
from vendor_tables import COMMAND_FIELDS, CORES, gate_signals

COUNTERS = [
    "atomic_resp_received",
    "wr_ack_received",
    "rd_resp_received",
    "cmd_accepted",
    "rd_req_sent",
    "nonposted_atomic_sent",
    "nonposted_wr_req_sent",
    "posted_wr_req_sent",
]
# From tt-metal's stream_io_map.h, which vendor_tables.py holds the agent's addresses to.
STREAMS, CB_COUNTERS = 0xFFB40000, {"acked": 0x20, "received": 0x28}
ROUNDS = 16


def name_of(tile):
    return "{},{}".format(*tile.to("translated"))


def main():
    device = init_ttexalens().devices[0]
    tile = OnChipCoordinate.create(sys.argv[1], device)
    block = tile.noc_block
    values = {"soft_reset": [read_register(tile, "RISCV_DEBUG_REG_SOFT_RESET_0")]}
    for noc, noc_id in enumerate([NocId.NOC0, NocId.NOC1]):
        names = {counter: f"NIU_MST_{counter.upper()}" for counter in COUNTERS}
        names |= {f"cmd{n}.{ours}": f"{theirs}_CB{n}" for n in range(4) for ours, theirs in COMMAND_FIELDS.items()}
        for ours, theirs in names.items():
            values[f"noc{noc}.{ours}"] = [read_register(tile, theirs, noc_id=noc_id)]
    for cb in (0, 16):
        for name, offset in CB_COUNTERS.items():
            values[f"cb{cb}.{name}"] = [read_word_from_device(tile, STREAMS + 0x1000 * cb + offset)]

    signals = {f"{core}.access": f"{core}_dbg_obs_mem_addr" for core in CORES}
    signals |= {f"{core}.pc_buf": f"{core}_pc_buffer_cmd_fifo_empty" for core in CORES[2:]}
    signals |= {f"thread{t}.gate{word}": name for t in range(3) for word, name in enumerate(gate_signals(t))}
    signals["sources"] = "rwc_srca_data_ready"
    for _ in range(ROUNDS):
        for core in CORES:
            values.setdefault(f"{core}.pc", []).append(block.get_risc_debug(core).get_pc())
        for ours, theirs in signals.items():
            field = block.debug_bus.get_signal_description(theirs)
            word = DebugBusSignalDescription(field.rd_sel, field.daisy_sel, field.sig_sel)
            values.setdefault(ours, []).append(block.debug_bus.read_signal(word))
        time.sleep(0.007)
    workers, ethernet = (list(map(name_of, device.get_block_locations(kind))) for kind in ("functional_workers", "eth"))
    print(json.dumps({"tile": name_of(tile), "workers": workers, "ethernet": ethernet, "values": values}))


if __name__ == "__main__":
    main()
