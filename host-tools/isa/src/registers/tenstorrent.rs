//! A Tensix tile's memory-mapped registers, and the coprocessor's configuration words.

use super::{Field, Register};
use crate::amdgpu::table;
use crate::tensix::{self, Chip, ConfigSpace};

const SHARED_CONFIG: u64 = 0xffef_0000;

pub(super) fn registers(chip: Chip) -> Vec<Register> {
    let mapped = tensix::registers(chip).iter().map(|register| {
        let name = register.name.to_uppercase();
        let fields = table::rows(include_str!("tenstorrent.txt"))
            .filter(|(of, _)| *of == name)
            .filter_map(|(_, line)| line.split_once(' '))
            .map(|(field, bits)| Field::new(field, table::bit_range(bits)))
            .collect();
        let addresses = bases(chip, register).into_iter().map(|base| base + u64::from(register.offset)).collect();
        Register { name, addresses, fields, ..Register::default() }
    });
    let words = tensix::config_fields(chip).chunk_by(|a, b| (a.space, a.word) == (b.space, b.word)).map(|fields| {
        let word = fields[0].word;
        let (name, addresses) = match fields[0].space {
            ConfigSpace::Shared => (format!("CFG_{word}"), vec![SHARED_CONFIG + 4 * u64::from(word)]),
            ConfigSpace::Thread => (format!("THREAD_CFG_{word}"), Vec::new()),
        };
        Register {
            name,
            aliases: fields.iter().map(|field| field.name).collect(),
            addresses,
            numbers: Vec::new(),
            fields: fields.iter().map(|field| Field::new(field.name, (field.shift, field.width.min(32)))).collect(),
        }
    });
    mapped.chain(words).collect()
}

/// Where each instance of the register's block starts.
fn bases(chip: Chip, register: &tensix::Register) -> Vec<u64> {
    const NIUS: [u64; 2] = [0xffb2_0000, 0xffb3_0000];
    match register.block {
        "tdma" => vec![0xffb1_1000],
        "debug" => vec![0xffb1_2000],
        "stream" => (0..64).map(|stream| 0xffb4_0000 + 0x1000 * stream).collect(),
        // Each of an interface's four command buffers has its own copy of these.
        "noc" if register.offset < 0x100 => {
            let stride = u64::from(chip.command_stride());
            NIUS.iter().flat_map(|niu| (0..4).map(move |buffer| niu + stride * buffer)).collect()
        }
        "noc" => NIUS.to_vec(),
        _ => Vec::new(),
    }
}
