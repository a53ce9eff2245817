//! One row of a Markdown table: what, measured, target, baseline.

use crate::meter::Usage;

/// Ten times the input may cost this many times as much and count as linear, since less of it fits in the caches.
const LINEAR: f64 = 12.0;

#[must_use]
pub struct Row {
    what: String,
    value: f64,
    unit: &'static str,
    target: Option<(String, bool)>,
    baseline: String,
}

impl Row {
    /// `unit` follows the number directly, so most begin with a space.
    pub fn new(what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { what: what.into(), value, unit, target: None, baseline: String::new() }
    }

    pub fn at_most(self, limit: impl Into<Option<f64>>) -> Self {
        let target = limit.into().map(|limit| (format!("≤ {limit}{}", self.unit), self.value <= limit));
        Self { target, ..self }
    }

    pub fn at_least(self, limit: impl Into<Option<f64>>) -> Self {
        let target = limit.into().map(|limit| (format!("≥ {limit}{}", self.unit), self.value >= limit));
        Self { target, ..self }
    }

    pub fn beside(self, baseline: impl Into<String>) -> Self {
        Self { baseline: baseline.into(), ..self }
    }

    pub fn print(self) {
        let target = self.target.map(|(text, is_met)| if is_met { text } else { format!("{text}: **missed**") });
        let (value, target) = (rounded(self.value), target.unwrap_or_default());
        println!("| {} | {value}{} | {target} | {} |", self.what, self.unit, self.baseline);
    }
}

/// How time and memory grow from an input to one ten times as large. The row gives the greater factor.
pub fn growth(what: &str, small: Usage, large: Usage) -> Row {
    let factor = (large.seconds / small.seconds).max(large.mebibytes / small.mebibytes);
    Row::new(format!("Growth: {what}"), factor, "×").at_most(LINEAR).beside(format!("from {small} to {large}"))
}

/// To three significant digits, or to a whole number.
pub fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals as usize)
}
