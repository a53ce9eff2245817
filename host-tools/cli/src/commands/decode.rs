use std::io::Write;

use anyhow::Result;
use serde::{Serialize, Serializer};
use stallscope_isa::registers::{FieldValue, RegisterMap};
use stallscope_isa::target::Target;
use stallscope_model::Address;
use stallscope_protocol::user_input::parse_integer;

use super::UsageError;
use crate::io;

/// Split a register's value into its fields
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope decode --arch gfx900 SQ_WAVE_STATUS 0x08412000
  stallscope decode --arch gfx1100 0x8010 0xa0003028
  stallscope decode --arch blackhole soft_reset_0 0x47800")]
pub struct Args {
    /// blackhole, wormhole, an LLVM name such as gfx90a, or a generation such as gfx10.3
    #[arg(long)]
    arch: Target,
    /// A name in any letter case, with or without its prefix, or an address. Leave it out to list the names
    #[arg(requires = "value")]
    register: Option<String>,
    /// Decimal, or hexadecimal if it starts with 0x, holds a letter, or is padded to eight digits as in 08412000
    #[arg(value_parser = parse_value)]
    value: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_value(text: &str) -> Result<u32, String> {
    let is_padded = text.len() == 8 && text.starts_with('0');
    let bare_hex = u64::from_str_radix(text, 16).ok();
    let value =
        bare_hex.filter(|_| is_padded).map_or_else(|| parse_integer(text).or_else(|e| bare_hex.ok_or(e)), Ok)?;
    value.try_into().map_err(|_| "a register holds 32 bits".into())
}

#[derive(Serialize)]
struct Json<'a> {
    arch: String,
    register: &'a str,
    value: Address,
    #[serde(serialize_with = "values")]
    fields: &'a [FieldValue],
    #[serde(serialize_with = "meanings")]
    meanings: &'a [FieldValue],
    unknown_bits: Address,
}

fn values<S: Serializer>(fields: &[FieldValue], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|field| (field.name, field.value)))
}

fn meanings<S: Serializer>(fields: &[FieldValue], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().filter_map(|field| Some((field.name, field.meaning.as_ref()?))))
}

pub fn run(args: Args) -> Result<()> {
    let map = RegisterMap::of(args.arch);
    let Some((name, value)) = args.register.as_ref().zip(args.value) else {
        let json = serde_json::json!({ "registers": map.names().collect::<Vec<_>>() });
        return io::print_as(args.json, &json, |out| map.names().try_for_each(|name| writeln!(out, "{name}")));
    };
    let register = map.find(name).map_err(|error| UsageError(error.to_string()))?;
    let (fields, unknown_bits) = (register.decode(value), register.unknown_bits(value));
    let json = Json {
        arch: args.arch.to_string(),
        register: register.name(),
        value: Address(value.into()),
        fields: &fields,
        meanings: &fields,
        unknown_bits: Address(unknown_bits.into()),
    };
    let width = fields.iter().map(|field| field.name.len()).max().unwrap_or_default();
    io::print_as(args.json, &json, |out| {
        writeln!(out, "{} = {value:#010x} on {}", register.name(), args.arch)?;
        for field in &fields {
            let high = if field.width > 1 { format!("{}:", field.low_bit + field.width - 1) } else { String::new() };
            writeln!(out, "  {:>5}  {:width$}  {field}", format!("{high}{}", field.low_bit), field.name)?;
        }
        if unknown_bits != 0 {
            writeln!(out, "  set, but in no known field: {unknown_bits:#010x}")?;
        }
        Ok(())
    })
}
