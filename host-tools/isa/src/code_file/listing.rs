//! A listing whose lines have an address and then the code, perhaps behind a line number or a logger's prefix.

use super::{Section, append};

const MAX_PREFIX_TOKENS: usize = 12;

pub(crate) struct Line {
    pub address: u64,
    pub bytes: Vec<u8>,
    has_colon: bool,
}

impl Line {
    fn end(&self) -> Option<u64> {
        self.address.checked_add(self.bytes.len() as u64)
    }
}

/// A prefix can look like an address, as `cat -n` and `Dec 04` do, and may differ from line to line. So a line is read in
/// the way that makes it follow on from the one before, or lead to the next.
pub(crate) fn parse(text: &str) -> Vec<Section> {
    let readings = |line: &str| {
        let all = (0..=MAX_PREFIX_TOKENS).filter_map(|prefix| Some((prefix, parse_line(line, prefix)?)));
        Vec::from_iter(all.filter(|(_, line)| line.address % 2 == 0))
    };
    let mut lines = text.lines().map(readings).filter(|readings| !readings.is_empty()).peekable();
    let (mut sections, mut end, mut has_prefixes) = (Vec::new(), None, false);
    while let Some(own) = lines.next() {
        let next = lines.peek();
        let leads_on = |line: &Line| next.into_iter().flatten().any(|(_, next)| Some(next.address) == line.end());
        let chosen = own.iter().find(|(_, line)| Some(line.address) == end);
        let chosen = chosen.or_else(|| own.iter().find(|(_, line)| leads_on(line)));
        let chosen = chosen.or_else(|| own.iter().find(|(_, line)| line.has_colon));
        if let Some((prefix, line)) = chosen.or_else(|| own.first().filter(|(prefix, _)| *prefix == 0 && !has_prefixes))
        {
            append(&mut sections, line.address, &line.bytes);
            (end, has_prefixes) = (line.end(), *prefix > 0);
        }
    }
    sections
}

/// After `prefix` tokens: an address, then 32-bit words or single bytes in memory order.
pub(crate) fn parse_line(line: &str, prefix: usize) -> Option<Line> {
    let tokens = line.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"' | '[' | ']'));
    let mut tokens =
        tokens.flat_map(|token| token.split_inclusive(':')).filter(|token| !matches!(*token, "" | ":")).skip(prefix);
    let first = tokens.next()?;
    let address = u64::from_str_radix(hex_digits(first.trim_end_matches(':'))?, 16).ok()?;
    let mut values = tokens.map_while(hex_digits).peekable();
    let digits = values.peek()?.len();
    let values = values.take_while(|token| token.len() == digits).filter_map(|t| u32::from_str_radix(t, 16).ok());
    let bytes: Vec<u8> = match digits {
        8 => values.flat_map(u32::to_le_bytes).collect(),
        2 => values.map(|byte| byte as u8).collect(),
        _ => return None,
    };
    (bytes.len() >= 4).then_some(Line { address, bytes, has_colon: first.ends_with(':') })
}

fn hex_digits(token: &str) -> Option<&str> {
    let digits = token.strip_prefix("0x").or(token.strip_prefix("0X")).unwrap_or(token);
    digits.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(digits)
}
