//! The names of a card's columns, which the agent writes and the analysis reads. Those of a command buffer's fields
//! and of an Ethernet tile are also keys in `chips.toml`.

pub const OWED: &str = "owed";
pub const SYNC: &str = "sync";
pub const LAUNCH_INDEX: &str = "launch_index";
pub const GO: &str = "go";
pub const RUN_ID: &str = "run_id";
pub const KERNELS: &str = "kernels";
pub const MODE: &str = "mode";
pub const SOFT_RESET: &str = "soft_reset";
pub const SOURCES: &str = "sources";
pub const ASSERT: &str = "assert";

// Of a core, for `of`.
pub const PC: &str = "pc";
pub const ACCESS: &str = "access";
pub const PC_BUF: &str = "pc_buf";
pub const WAYPOINT: &str = "waypoint";

// Of a circular buffer, for `of`.
pub const ACKED: &str = "acked";
pub const RECEIVED: &str = "received";
pub const PAGES: &str = "pages";

// For `noc_counter`.
pub const ATOMICS_SENT: &str = "nonposted_atomic_sent";
pub const ATOMICS_ANSWERED: &str = "atomic_resp_received";
pub const READS_SENT: &str = "rd_req_sent";
pub const READS_ANSWERED: &str = "rd_resp_received";
pub const WRITES_SENT: &str = "nonposted_wr_req_sent";
pub const WRITES_ANSWERED: &str = "wr_ack_received";
pub const POSTED_WRITES_SENT: &str = "posted_wr_req_sent";
pub const COMMANDS_ACCEPTED: &str = "cmd_accepted";
/// The agent's own count of the times that it found a read of an address which it had not seen lately.
pub const NEW_READS: &str = "new_reads";

// For `command_field`. An address is its low, middle and high words.
pub const TARGET: [&str; 3] = ["target_lo", "target_mid", "target_hi"];
pub const RETURN: [&str; 3] = ["return_lo", "return_mid", "return_hi"];
pub const CONTROL: &str = "control";
pub const LENGTH: &str = "length";
pub const BUSY: &str = "busy";

// Of a dispatch stage.
pub const BLOCKED: &str = "blocked";
pub const UNBLOCKED: &str = "unblocked";
pub const HANDLED: &str = "handled";
/// 1 if the host has posted a command that a prefetcher, which is waiting for one, has not taken.
pub const POSTED: &str = "posted";
// Each is followed by a sub-device's number.
pub const WORKERS_FINISHED: &str = "workers_finished";
pub const WORKERS_EXPECTED: &str = "workers_expected";

// Of an Ethernet tile.
pub const LINK: &str = "link";
pub const PORT_STATUS: &str = "port_status";
pub const RETRAINS: &str = "retrains";
pub const CRC_ERRORS: &str = "crc_errors";
pub const UNCORRECTED: &str = "uncorrected";
/// The management core has one too.
pub const HEARTBEAT: &str = "heartbeat";
pub const CHIP: &str = "chip";
pub const PEER_CHIP: &str = "peer_chip";
pub const PEER_CHANNEL: &str = "peer_channel";

// Of a router, and of its channel for workers.
pub const DIRECTION: &str = "direction";
pub const ROUTER_STATE: &str = "router_state";
pub const SLOTS: &str = "slots";
pub const FREE_SLOTS: &str = "free_slots";
pub const HANDSHAKE: &str = "handshake";
/// The last worker that connected, as `y << 16 | x`, and the two words of its L1 that the router writes.
pub const WORKER: &str = "worker";
pub const CREDIT_ADDRESS: &str = "credit_address";
pub const TEARDOWN_ADDRESS: &str = "teardown_address";
/// The packets that it has taken from workers.
pub const TAKEN: &str = "taken";

// From the management core's telemetry.
pub const GDDR_ENABLED: &str = "gddr_enabled";
pub const GDDR_STATUS: &str = "gddr_status";
pub const GDDR_CORRECTED: [&str; 4] = ["gddr_corrected01", "gddr_corrected23", "gddr_corrected45", "gddr_corrected67"];
pub const GDDR_UNCORRECTED: &str = "gddr_uncorrected";
pub const CLOCK_LIMIT: &str = "aiclk_limit_mhz";

pub const CLOCK: &str = "aiclk_mhz";
pub const TEMPERATURE: &str = "temperature_mc";
pub const VOLTAGE: &str = "voltage_mv";

/// Such as `brisc.pc` or `cb0.pages`.
pub fn of(owner: &str, what: &str) -> String {
    [owner, ".", what].concat()
}

/// The name of a circular buffer's queue.
pub fn buffer(index: u32) -> String {
    format!("cb{index}")
}

pub fn semaphore(index: u32) -> String {
    format!("sem{index}")
}

/// A core of an Ethernet tile.
pub fn erisc(index: usize) -> String {
    format!("erisc{index}")
}

pub fn gate(thread: usize, word: usize) -> String {
    format!("thread{thread}.gate{word}")
}

pub fn noc_counter(noc: u32, counter: &str) -> String {
    format!("noc{noc}.{counter}")
}

pub fn command_field(noc: u32, buffer: u32, field: &str) -> String {
    format!("noc{noc}.cmd{buffer}.{field}")
}
