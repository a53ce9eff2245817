//! The listings that AMD's tools print, none of which starts its lines with an address.

use std::collections::BTreeMap;

use super::listing::{Line, parse_line};
use super::{Section, append, short_name};

/// `None` when the text is none of these.
pub(crate) fn parse(text: &str) -> Option<Vec<Section>> {
    [umr, objdump, mesa].into_iter().map(|parse| parse(text)).find(|sections| !sections.is_empty())
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

/// `pgm[8@0x7a0944aa5600 + 0x4 ] = 0xbfa4ffff`. Every wave repeats the words around its PC.
fn umr(text: &str) -> Vec<Section> {
    let entry = |piece: &str| {
        let (place, rest) = piece.split_once(']')?;
        let (vmid, place) = place.split_once('@').unwrap_or(("", place));
        let (base, offset) = place.split_once('+').unwrap_or((place, "0"));
        let word = hex(rest.trim_start().strip_prefix('=')?.trim_start().get(..10)?)?;
        Some(((vmid.trim().parse::<u32>().ok(), hex(base)?.checked_add(hex(offset)?)?), u32::try_from(word).ok()?))
    };
    let words: BTreeMap<_, _> = text.split("pgm[").skip(1).filter_map(entry).collect();
    let mut sections = Vec::new();
    for ((_, address), word) in words {
        append(&mut sections, address, &word.to_le_bytes());
    }
    sections
}

/// `s_mov_b32 s0, 0   // 000000001600: BE800080`, under `0000000000001600 <name>:`.
fn objdump(text: &str) -> Vec<Section> {
    let mut sections: Vec<Section> = Vec::new();
    let mut function = None;
    for line in text.split(['\n', '\r']) {
        let comment = line.split_once("// ").filter(|(code, _)| parse_line(code, 0).is_none());
        if let Some(Line { address, bytes, .. }) = comment.and_then(|(_, comment)| parse_line(comment, 0)) {
            append(&mut sections, address, &bytes);
            if let Some((section, name)) = sections.last_mut().zip(function.take()) {
                section.symbols.push((address, name));
            }
        } else if let Some((_, name)) = line.trim_end().strip_suffix(">:").and_then(|line| line.split_once('<')) {
            let is_label = ["L", ".L", "BB", ".LBB", "label_"].iter().any(|prefix| {
                name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
            });
            function = if is_label { function } else { Some(short_name(name)) };
        }
    }
    sections
}

/// `s_mov_b32 s0, 0   ; be800080`, which has no addresses and so starts at 0.
fn mesa(text: &str) -> Vec<Section> {
    let words = |line: &str| {
        let (code, comment) = line.rsplit_once("; ")?;
        let is_instruction =
            code.split_whitespace().any(|word| word.starts_with(|c: char| c.is_ascii_lowercase() || c == '.'));
        (is_instruction && parse_line(code, 0).is_none()).then(|| parse_line(&format!("0 {comment}"), 0))?
    };
    let bytes: Vec<u8> = text.split(['\n', '\r']).filter_map(words).flat_map(|line| line.bytes).collect();
    if bytes.is_empty() { Vec::new() } else { vec![Section { bytes, ..Section::default() }] }
}
