//! The registers that the agent may read, and what it needs to know of a wave's own.

use stallscope_protocol::amdgpu::generation::Generation;
use stallscope_protocol::amdgpu::wave::WaveRecord;

use super::identity::Identity;

pub const GRBM_STATUS: u32 = 0x8010;
pub const SQ_CMD: u32 = 0x8DEC;
/// One past the last register of the trap handler, as an SGPR's number.
pub const TTMP_END: usize = 124;

pub struct Status {
    pub name: &'static str,
    /// With the generation's base; it is the same from gfx6 to gfx12.
    pub address: u32,
    /// Sweeps read it too. All of those are open to the DRM ioctl.
    pub is_swept: bool,
    first_generation: u8,
    engine: u8,
}

const fn status(name: &'static str, address: u32, is_swept: bool, first_generation: u8, engine: u8) -> Status {
    Status { name, address, is_swept, first_generation, engine }
}

const STATUS: [Status; 17] = [
    status("GRBM_STATUS", GRBM_STATUS, true, 6, 0),
    status("GRBM_STATUS2", 0x8008, true, 6, 0),
    status("GRBM_STATUS_SE0", 0x8014, false, 6, 0),
    status("GRBM_STATUS_SE1", 0x8018, false, 6, 1),
    status("GRBM_STATUS_SE2", 0x8038, false, 7, 2),
    status("GRBM_STATUS_SE3", 0x803C, false, 7, 3),
    status("CP_STAT", 0x8680, true, 6, 0),
    status("CP_BUSY_STAT", 0x867C, false, 6, 0),
    status("CP_STALLED_STAT1", 0x8674, false, 6, 0),
    status("CP_STALLED_STAT2", 0x8678, false, 6, 0),
    status("CP_STALLED_STAT3", 0x8670, false, 6, 0),
    status("CP_CPC_STATUS", 0x8210, true, 7, 0),
    status("CP_CPC_BUSY_STAT", 0x8214, false, 7, 0),
    status("CP_CPC_STALLED_STAT1", 0x8218, false, 7, 0),
    status("CP_CPF_STATUS", 0x821C, true, 7, 0),
    status("CP_CPF_BUSY_STAT", 0x8220, false, 7, 0),
    status("CP_CPF_STALLED_STAT1", 0x8224, false, 7, 0),
];

/// None on an unknown generation, where an address could mean anything.
pub fn status_registers(identity: &Identity) -> impl Iterator<Item = &'static Status> {
    let major = identity.major().unwrap_or(0);
    STATUS.iter().filter(move |status| status.first_generation <= major && status.engine < identity.shape.engines)
}

pub fn fault_registers(identity: &Identity) -> impl Iterator<Item = (&'static str, u32)> {
    identity.generation.and_then(|generation| generation.hub).into_iter().flat_map(|hub| {
        [
            ("VM_L2_PROTECTION_FAULT_STATUS", hub.fault_status),
            ("VM_L2_PROTECTION_FAULT_ADDR_LO32", hub.fault_address),
            ("VM_L2_PROTECTION_FAULT_ADDR_HI32", hub.fault_address + 4),
        ]
    })
}

fn field(wave: WaveRecord, register: &str, low: u32, width: u32) -> usize {
    (wave.get(register).unwrap_or(0) >> low & ((1 << width) - 1)) as usize
}

pub fn is_halted(wave: WaveRecord) -> bool {
    let (register, bit) = if wave.get("STATE_PRIV").is_some() { ("STATE_PRIV", 14) } else { ("STATUS", 13) };
    field(wave, register, bit, 1) == 1
}

/// PRIV and TRAP_EN.
pub fn is_in_trap_handler(wave: WaveRecord) -> bool {
    field(wave, "STATUS", 5, 2) == 3
}

pub fn first_ttmp(generation: &Generation) -> usize {
    if generation.major() <= 8 { 112 } else { 108 }
}

pub fn sgpr_count(generation: &Generation, wave: WaveRecord) -> usize {
    let blocks = field(wave, "GPR_ALLOC", 24, 4) + 1;
    first_ttmp(generation).min(match generation.major() {
        ..=7 => 8 * blocks,
        8 | 9 => 16 * blocks,
        _ => usize::MAX,
    })
}

/// Lanes, and VGPRs in each. `None` before gfx9, where the kernel answers with zeros.
pub fn vgpr_shape(generation: &Generation, wave: WaveRecord) -> Option<(u8, usize)> {
    let (is_wave64, blocks) = match generation.major() {
        ..=8 => return None,
        9 if generation.name == "gfx9" => (1, field(wave, "GPR_ALLOC", 8, 6)),
        9 => (1, field(wave, "GPR_ALLOC", 12, 6)),
        10 => (field(wave, "IB_STS2", 11, 1), field(wave, "GPR_ALLOC", 8, 8)),
        11 => (field(wave, "IB_STS2", 11, 1), field(wave, "GPR_ALLOC", 12, 8)),
        _ => (field(wave, "STATUS", 29, 1), field(wave, "GPR_ALLOC", 12, 8)),
    };
    Some((32 << is_wave64, (4 * (blocks + 1)).min(256)))
}

/// What stays the same for as long as a wave lives: its queue, its workgroup's number and where its registers are.
pub fn fingerprint(wave: WaveRecord) -> u64 {
    let fixed =
        wave.registers().filter(|(name, _)| name.starts_with("HW_ID") || matches!(*name, "GPR_ALLOC" | "LDS_ALLOC"));
    fixed.fold(0, |hash: u64, (_, value)| (hash ^ u64::from(value)).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29))
}
