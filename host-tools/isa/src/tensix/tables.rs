//! The checked-in descriptions of each chip. A test proves that every row parses.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use super::Chip;

const EVERY_CHIP: &str = "all";
const OPCODES: &str = include_str!("tables/opcodes.tsv");
const CONFIG_FIELDS: &str = include_str!("tables/config-fields.tsv");
const REGISTERS: &str = include_str!("tables/registers.tsv");

/// The part of the coprocessor that executes an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Engine {
    Frontend,
    Sync,
    Matrix,
    Sfpu,
    Pack,
    Unpack,
    Mover,
    Scalar,
    Misc,
    Config,
}

#[derive(Debug)]
pub(super) struct Operand {
    pub name: &'static str,
    pub shift: u32,
    pub width: u32,
}

#[derive(Debug)]
pub(super) struct Opcode {
    pub code: u8,
    pub mnemonic: &'static str,
    pub engine: Engine,
    /// From high bits to low.
    pub operands: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigSpace {
    /// `cfg`: 32-bit words that the tile's threads share, in two banks.
    Shared,
    /// `thread_cfg`: 16-bit words of which each thread has its own.
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfigField {
    pub space: ConfigSpace,
    pub word: u32,
    pub shift: u32,
    pub width: u32,
    pub name: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    /// `debug`, `noc`, `stream` or `tdma`.
    pub block: &'static str,
    pub offset: u32,
    pub name: &'static str,
}

struct Tables {
    opcodes: Vec<Opcode>,
    config_fields: Vec<ConfigField>,
    registers: Vec<Register>,
}

/// Ordered by space, word and shift.
pub fn config_fields(chip: Chip) -> &'static [ConfigField] {
    &tables(chip).config_fields
}

pub fn registers(chip: Chip) -> &'static [Register] {
    &tables(chip).registers
}

pub(super) fn opcode(chip: Chip, code: u8) -> Option<&'static Opcode> {
    let opcodes = &tables(chip).opcodes;
    opcodes.binary_search_by_key(&code, |opcode| opcode.code).ok().map(|index| &opcodes[index])
}

fn tables(chip: Chip) -> &'static Tables {
    static TABLES: LazyLock<BTreeMap<&str, OnceLock<Tables>>> = LazyLock::new(|| {
        OPCODES.lines().filter_map(|line| Some((line.split_once('\t')?.0, OnceLock::new()))).collect()
    });
    TABLES.get(chip.base_name()).unwrap_or_else(|| &TABLES[EVERY_CHIP]).get_or_init(|| {
        let mut config_fields: Vec<_> = rows(CONFIG_FIELDS, chip).filter_map(parse_config_field).collect();
        config_fields.sort_by_key(|field| (field.space, field.word, field.shift));
        Tables {
            opcodes: rows(OPCODES, chip).filter_map(parse_opcode).collect(),
            config_fields,
            registers: rows(REGISTERS, chip).filter_map(parse_register).collect(),
        }
    })
}

/// The rows that hold for `chip`, without their first column.
fn rows(table: &'static str, chip: Chip) -> impl Iterator<Item = Vec<&'static str>> {
    let columns = table.lines().filter_map(|line| line.split_once('\t'));
    columns
        .filter(move |(of, _)| *of == EVERY_CHIP || *of == chip.base_name())
        .map(|(_, row)| row.split('\t').collect())
}

fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

fn parse_opcode(row: Vec<&'static str>) -> Option<Opcode> {
    let [code, mnemonic, unit, fields] = row[..] else { return None };
    let engine = match unit {
        _ if mnemonic.starts_with("MOP") => Engine::Frontend,
        "none" => Engine::Frontend,
        "sync" => Engine::Sync,
        "math" => Engine::Matrix,
        "sfpu" => Engine::Sfpu,
        "pack" => Engine::Pack,
        "unpack" => Engine::Unpack,
        "xmov" => Engine::Mover,
        "thcon" => Engine::Scalar,
        "tdma" => Engine::Misc,
        "cfg" => Engine::Config,
        _ => return None,
    };
    let operand = |field: &'static str| {
        let mut parts = field.split(':');
        Some(Operand { name: parts.next()?, shift: parts.next()?.parse().ok()?, width: parts.next()?.parse().ok()? })
    };
    let operands = fields.split(',').filter(|field| *field != "-").map(operand).collect::<Option<_>>()?;
    Some(Opcode { code: hex(code)?.try_into().ok()?, mnemonic, engine, operands })
}

fn parse_config_field(row: Vec<&'static str>) -> Option<ConfigField> {
    let [space, word, shift, width, name] = row[..] else { return None };
    let space = match space {
        "cfg" => ConfigSpace::Shared,
        "thread_cfg" => ConfigSpace::Thread,
        _ => return None,
    };
    Some(ConfigField { space, word: word.parse().ok()?, shift: shift.parse().ok()?, width: width.parse().ok()?, name })
}

fn parse_register(row: Vec<&'static str>) -> Option<Register> {
    let [block, offset, name] = row[..] else { return None };
    Some(Register { block, offset: hex(offset)?, name })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chips() -> [Chip; 2] {
        ["blackhole", "wormhole"].map(|name| stallscope_protocol::tenstorrent::Chip::named(name).unwrap())
    }

    #[test]
    fn every_row_parses() {
        for line in [OPCODES, CONFIG_FIELDS, REGISTERS].iter().flat_map(|table| table.lines()) {
            assert!(["#", "all\t", "blackhole\t", "wormhole\t"].iter().any(|start| line.starts_with(start)), "{line}");
        }
        for chip in chips() {
            assert_eq!(tables(chip).opcodes.len(), rows(OPCODES, chip).count());
            assert_eq!(config_fields(chip).len(), rows(CONFIG_FIELDS, chip).count());
            assert_eq!(registers(chip).len(), rows(REGISTERS, chip).count());
        }
        assert_eq!(chips().map(|chip| tables(chip).opcodes.len()), [137, 128]);
    }

    #[test]
    fn opcodes_are_ordered_and_their_operands_do_not_overlap() {
        for opcodes in chips().map(|chip| &tables(chip).opcodes) {
            assert!(opcodes.is_sorted_by(|a, b| a.code < b.code));
            for opcode in opcodes {
                assert!(opcode.code < 0xc0, "{opcode:?} would read as RISC-V");
                let mut limit = 24;
                for operand in &opcode.operands {
                    assert!(operand.width > 0 && operand.shift + operand.width <= limit, "{opcode:?}");
                    limit = operand.shift;
                }
            }
        }
    }

    #[test]
    fn registers_are_aligned_and_named_once() {
        for registers in chips().map(registers) {
            assert!(registers.is_sorted_by(|a, b| (a.block, a.offset) < (b.block, b.offset)));
            assert!(registers.iter().all(|register| register.offset % 4 == 0));
        }
    }

    #[test]
    fn configuration_fields_start_inside_their_word() {
        for field in chips().into_iter().flat_map(config_fields) {
            assert!(field.width > 0 && field.shift < 32, "{field:?}");
        }
    }
}
