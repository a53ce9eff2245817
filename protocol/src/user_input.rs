//! Reading what people type: TOML files, durations, numbers and misspelt names.

use std::fmt;
use std::time::Duration;

use serde::de::{self, DeserializeOwned, Deserializer, Visitor};

/// A fault in a TOML file. Lines and columns count from 1.
#[derive(Debug, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct TomlError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl TomlError {
    /// An error about the text that starts at byte `offset`.
    pub fn at(text: &str, offset: usize, message: impl Into<String>) -> Self {
        let before = text.get(..offset).unwrap_or(text);
        let line_so_far = before.rsplit('\n').next().unwrap_or_default();
        Self {
            line: before.matches('\n').count() + 1,
            column: line_so_far.chars().count() + 1,
            message: message.into(),
        }
    }
}

/// Parses TOML. With `deny_unknown_fields`, a wrong key or choice is named with its line and the nearest valid one.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, TomlError> {
    toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let message = suggest(error.message()).unwrap_or_else(|| error.message().to_owned());
        let hint = unseen_cause(text, offset).map(|hint| format!("; {hint}")).unwrap_or_default();
        TomlError::at(text, offset, message + &hint)
    })
}

/// Characters that word processors and web pages put in, which look right and are not.
fn unseen_cause(text: &str, offset: usize) -> Option<&'static str> {
    const CAUSES: [(&[char], &str); 3] = [
        (&['\r'], "save the file with LF or CRLF line endings"),
        (&['“', '”', '‘', '’'], "this line has curly quotes, and needs straight ones"),
        (&['\u{a0}', '\u{202f}', '\u{200b}'], "this line has a no-break space or an invisible one"),
    ];
    let line = text[text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1)..].lines().next()?;
    CAUSES.into_iter().find(|(characters, _)| line.contains(*characters)).map(|(_, cause)| cause)
}

/// Serde quotes the wrong name and then the valid ones in backticks, and offers no other way to get them.
fn suggest(message: &str) -> Option<String> {
    if message == "invalid type: map, expected a sequence" {
        return Some("this must be a list of tables: write [[name]], with two brackets".to_owned());
    }
    let what = [("unknown field", "key"), ("unknown variant", "value")].iter().find(|w| message.starts_with(w.0))?.1;
    let (wrong, valid) = message.split_once('`')?.1.rsplit_once("`, expected")?;
    let valid: Vec<&str> = valid.split('`').skip(1).step_by(2).collect();
    let best = *nearest(wrong, valid.iter().copied(), 1).first()?;
    Some(format!("unknown {what} `{}`; did you mean `{best}`? Valid here: {}", wrong.escape_debug(), valid.join(", ")))
}

/// The `count` names most like `wrong`, best first.
pub fn nearest<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>, count: usize) -> Vec<&'a str> {
    let wrong = wrong.to_lowercase();
    let mut scored: Vec<(f64, &str)> =
        names.into_iter().map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup_by_key(|entry| entry.1);
    scored.into_iter().take(count).map(|entry| entry.1).collect()
}

/// Reads `10s`, `10 s`, `500ms`, `1m 30s` or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.trim_end().strip_suffix('M').is_some_and(|number| !number.ends_with(char::is_alphabetic)) {
        return Err(format!("{text:?} could be minutes or months; write it like \"5min\""));
    }
    let parsed = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase().replace(['µ', 'μ'], "u")).ok(),
    };
    parsed.ok_or_else(|| format!("{text:?} is not a duration; write it like \"10s\" or \"500ms\""))
}

/// Reads a decimal number, or a hexadecimal one after `0x`.
pub fn parse_integer(text: &str) -> Result<u64, String> {
    let digits = text.trim().replace('_', "").to_lowercase();
    match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    }
    .map_err(|_| format!("{text:?} is not a whole number from 0 up; write it like 64 or 0x40"))
}

/// Reads `1GiB`, `200 MB` or a bare number of bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    const UNITS: [(&str, u64); 4] = [("k", 1), ("m", 2), ("g", 3), ("t", 4)];
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_alphabetic()).unwrap_or(lower.len()));
    let scale = UNITS.iter().find_map(|&(letter, power)| match unit.strip_prefix(letter)? {
        "b" => Some(1000u64.pow(power as u32)),
        "" | "i" | "ib" => Some(1024u64.pow(power as u32)),
        _ => None,
    });
    match (number.trim().parse::<f64>(), scale.or(matches!(unit, "" | "b").then_some(1))) {
        (Ok(number), Some(scale)) if number >= 0.0 => Ok((number * scale as f64) as u64),
        _ => Err(format!("{text:?} is not a size; write it like \"1GiB\" or \"200MB\"")),
    }
}

/// For `#[serde(deserialize_with)]`: see [`parse_duration`].
pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    input.deserialize_any(Scalar { expected: "a duration such as \"10s\"", parse: parse_duration })
}

/// For `#[serde(deserialize_with)]`: see [`parse_integer`].
pub fn integer<'de, D: Deserializer<'de>, T: TryFrom<u64>>(input: D) -> Result<T, D::Error> {
    let parse = |text: &str| match parse_integer(text)? {
        // Data sheets pad hexadecimal offsets with zeros.
        10.. if text.starts_with('0') && !text.contains(['x', 'X']) => {
            Err(format!("{text:?} could be decimal or hexadecimal; write it like 64 or 0x40"))
        }
        number => T::try_from(number).map_err(|_| format!("{text} is too large")),
    };
    input.deserialize_any(Scalar { expected: "a whole number", parse })
}

/// For `#[serde(deserialize_with)]`: any number, with or without a fraction.
pub fn number<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let parse = |text: &str| text.trim().parse().map_err(|_| format!("{text:?} is not a number"));
    input.deserialize_any(Scalar { expected: "a number", parse })
}

/// For `#[serde(deserialize_with)]`: see [`parse_size`].
pub fn size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    input.deserialize_any(Scalar { expected: "a size such as \"1GiB\"", parse: parse_size })
}

/// Accepts a value whether or not it was quoted.
struct Scalar<F> {
    expected: &'static str,
    parse: F,
}

impl<T, F: Fn(&str) -> Result<T, String>> Visitor<'_> for Scalar<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}
