//! Finds phrases anywhere in a text, so that it does not matter what precedes them or where the lines break.
//!
//! A phrase is literal text with [`FIELDS`] in it. Letters match in either case, and a space matches any white space or
//! none.

use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexSet};

/// The letter after `%`, what it matches, and the radix of a number.
const FIELDS: [(char, &str, Option<u32>); 8] = [
    ('d', "[0-9]+", Some(10)),
    ('n', "[0-9]{1,3}", Some(10)),
    ('x', "(?:0x)?[0-9a-f]+", Some(16)),
    ('8', "(?:0x)?[0-9a-f]{8}", Some(16)),
    ('i', r"\w+", None),
    ('w', r"[\w.]+", None),
    ('s', ".*?", None),
    ('S', "(?s:.)*?", None),
];
const MAX_FIELDS: usize = 10;
/// It bounds the time that one attempt takes.
const MAX_PHRASE_BYTES: usize = 640;

/// A match.
#[derive(Clone, Debug, Default)]
pub(super) struct Phrase<'a> {
    pub span: Range<usize>,
    /// All that it covers.
    pub whole: &'a str,
    pub texts: [&'a str; MAX_FIELDS],
    pub numbers: [u64; MAX_FIELDS],
}

impl Phrase<'_> {
    pub fn ends_in_a_number(&self) -> bool {
        let last = self.texts.iter().rfind(|text| !text.is_empty());
        last.is_some_and(|last| self.whole.ends_with(last) && last.starts_with(|c: char| c.is_ascii_digit()))
    }
}

struct Entry<T> {
    kind: T,
    /// By field.
    radixes: Vec<Option<u32>>,
    /// Most never match, so each is compiled when it first does.
    regex: OnceLock<Option<Regex>>,
}

pub(super) struct Phrases<T> {
    any: RegexSet,
    each: Vec<Entry<T>>,
}

impl<T: Copy> Phrases<T> {
    /// Where several match at one place, the first wins.
    pub fn new(table: &[(&str, T)]) -> Self {
        let (expressions, radixes): (Vec<_>, Vec<_>) = table.iter().map(|(phrase, _)| expression(phrase)).unzip();
        let entry = |(&(_, kind), radixes)| Entry { kind, radixes, regex: OnceLock::new() };
        let each = table.iter().zip(radixes).map(entry).collect();
        Self { any: RegexSet::new(expressions).expect("the built-in phrases are valid"), each }
    }

    fn at<'a>(&self, text: &'a str, start: usize) -> Option<(T, Phrase<'a>)> {
        let bytes = &text.as_bytes()[start..text.len().min(start + MAX_PHRASE_BYTES)];
        self.any.is_match(bytes).then_some(())?;
        self.any.matches(bytes).iter().find_map(|index| {
            let Entry { kind, radixes, regex } = &self.each[index];
            let found = regex.get_or_init(|| Regex::new(&self.any.patterns()[index]).ok()).as_ref()?.captures(bytes)?;
            let part = |group: usize| text.get(start..)?.get(found.get(group)?.range());
            let whole = part(0).filter(|whole| whole.len() < MAX_PHRASE_BYTES)?;
            let mut phrase = Phrase { span: start..start + whole.len(), whole, ..Phrase::default() };
            for (field, radix) in radixes.iter().enumerate() {
                phrase.texts[field] = part(field + 1)?.trim();
                let digits = phrase.texts[field].rsplit(['x', 'X']).next()?;
                phrase.numbers[field] = radix.map_or(Ok(0), |radix| u64::from_str_radix(digits, radix)).ok()?;
            }
            Some((*kind, phrase))
        })
    }
}

/// Gives the radix of each field too.
fn expression(phrase: &str) -> (String, Vec<Option<u32>>) {
    let literal = |text: &str| regex::escape(text).replace(' ', r"\s*");
    let mut pieces = phrase.split('%');
    let (mut expression, mut radixes) = (format!("(?i-u)^{}", literal(pieces.next().unwrap_or_default())), Vec::new());
    for (letter, rest) in pieces.map(|piece| piece.split_at(1)) {
        let (_, field, radix) = FIELDS.iter().find(|field| letter.starts_with(field.0)).expect("a known field");
        // Otherwise a longer number or word could be cut to fit.
        let must_end = "n8i".contains(letter) && (rest.is_empty() || rest.starts_with(' '));
        expression += &format!("({field}){}{}", if must_end { r"\b" } else { "" }, literal(rest));
        radixes.push(*radix);
    }
    (expression, radixes)
}

pub(super) struct Scanner<'a, T: 'static> {
    text: &'a str,
    position: usize,
    phrases: &'static Phrases<T>,
}

impl<'a, T: Copy> Scanner<'a, T> {
    pub fn new(text: &'a str, phrases: &'static Phrases<T>) -> Self {
        Self { text, position: 0, phrases }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn rest(&self) -> &'a str {
        self.text.get(self.position..).unwrap_or_default()
    }

    /// Goes back into the last match, to look for others in it.
    pub fn reject(&mut self, phrase: &Phrase) {
        self.position = phrase.span.start + 1;
    }

    /// Takes what comes next, if it is one of these.
    pub fn take_phrase(&mut self, phrases: &Phrases<()>) -> Option<Phrase<'a>> {
        let (_, phrase) = phrases.at(self.text, self.text.len() - self.rest().trim_ascii_start().len())?;
        self.position = phrase.span.end;
        Some(phrase)
    }

    /// Takes a run of eight-digit words, with or without commas. One that a colon follows is the next row's address.
    pub fn take_words(&mut self, limit: usize) -> Vec<u32> {
        let mut next = || {
            let rest = self.rest().trim_start_matches(|c: char| c.is_ascii_whitespace() || c == ',');
            let (digits, after) = rest.strip_prefix("0x").unwrap_or(rest).split_at_checked(8)?;
            let is_whole = !digits.starts_with('+') && !after.starts_with(|c: char| c.is_ascii_hexdigit() || c == ':');
            let word = u32::from_str_radix(digits, 16).ok().filter(|_| is_whole)?;
            self.position = self.text.len() - after.len();
            Some(word)
        };
        (0..limit).map_while(|_| next()).collect()
    }
}

impl<'a, T: Copy> Iterator for Scanner<'a, T> {
    type Item = (T, Phrase<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = self.text.as_bytes();
        let is_word = |at: usize| bytes[at].is_ascii_alphanumeric() || bytes[at] == b'_';
        let may_start = |&at: &usize| bytes[at].is_ascii_graphic() && !(at > 0 && is_word(at - 1) && is_word(at));
        let found = (self.position..bytes.len()).filter(may_start).find_map(|at| self.phrases.at(self.text, at));
        self.position = found.as_ref().map_or(bytes.len(), |(_, phrase)| phrase.span.end);
        found
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;

    static PROCESS: LazyLock<Phrases<()>> = LazyLock::new(|| Phrases::new(&[("process %s pid %d", ())]));

    #[test]
    fn a_phrase_is_found_after_any_prefix_and_across_lines() {
        let text = "é 12:00 subprocess x pid 1; Process Web Content\npid 42";
        let (_, phrase) = Scanner::new(text, &PROCESS).next().unwrap();
        assert_eq!((phrase.texts[0], phrase.numbers[1]), ("Web Content", 42));
    }

    #[test]
    fn a_word_that_is_cut_off_is_no_word() {
        assert_eq!(Scanner::new("0000002a, 0x0000ffff 1234", &PROCESS).take_words(8), [42, 0xffff]);
    }
}
