//! A listing whose lines have an address and then the code, perhaps behind a line number or a logger's prefix.

use crate::code_file::{Section, append};

const MAX_PREFIX_TOKENS: usize = 12;
/// How many lines show how long the prefix is.
const SAMPLE_LINES: usize = 2000;

pub(crate) struct Line {
    pub address: u64,
    pub bytes: Vec<u8>,
    has_colon: bool,
}

/// A prefix can look like an address, as `cat -n` and `Dec 04` do. Only true addresses follow on from each other.
pub(crate) fn parse(text: &str) -> Vec<Section> {
    let lines = |prefix: usize, most: usize| text.lines().take(most).filter_map(move |line| parse_line(line, prefix));
    let fit = |prefix: usize| {
        let lines = Vec::from_iter(lines(prefix, SAMPLE_LINES));
        let follows = |pair: &&[Line]| pair[0].address.checked_add(pair[0].bytes.len() as u64) == Some(pair[1].address);
        let (following, with_colon) =
            (lines.windows(2).filter(follows).count(), lines.iter().filter(|line| line.has_colon).count());
        let is_credible = prefix == 0 || 2 * following >= lines.len() || with_colon == lines.len();
        (is_credible && lines.iter().all(|line| line.address % 2 == 0) && (prefix == 0 || !lines.is_empty()))
            .then_some((following, with_colon))
    };
    let best =
        (0..=MAX_PREFIX_TOKENS).rev().filter_map(|prefix| Some((fit(prefix)?, prefix))).max_by_key(|&(fit, _)| fit);
    let mut sections = Vec::new();
    for line in best.into_iter().flat_map(|(_, prefix)| lines(prefix, usize::MAX)) {
        append(&mut sections, line.address, &line.bytes);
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
