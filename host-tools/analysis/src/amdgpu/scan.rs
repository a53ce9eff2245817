//! Finds phrases anywhere in a text, so that it does not matter what precedes them or where the lines break.
//!
//! Patterns are like `scanf`'s and need no compiling, which keeps start-up short. Letters match in either case, and a
//! space matches any white space or none.
//!
//! | Field | Matches |
//! |---|---|
//! | `%d`, `%n` | a decimal number; one of at most three digits |
//! | `%x`, `%8` | a hexadecimal number, with or without `0x`; one of exactly eight digits |
//! | `%i`, `%w` | an identifier; one that may hold dots |
//! | `%s`, `%S` | the shortest text that lets the rest match: within one line; across lines |

use std::ops::Range;

const MAX_FIELDS: usize = 10;
/// The longest `%s`. It bounds the time that one attempt takes.
const MAX_TEXT: usize = 400;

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

pub(super) struct Scanner<'a, T: 'static> {
    text: &'a str,
    position: usize,
    /// By the first byte that they can match, in lower case.
    patterns: Vec<Vec<&'static (&'static str, T)>>,
}

impl<'a, T: Copy> Scanner<'a, T> {
    /// Where several patterns match at one place, the first in the table wins.
    pub fn new(text: &'a str, table: &'static [(&'static str, T)]) -> Self {
        let may_start = |pattern: &str, byte: u8| match pattern.as_bytes() {
            [b'%', b'd' | b'n', ..] => byte.is_ascii_digit(),
            [b'%', b'x' | b'8', ..] => byte.is_ascii_hexdigit(),
            [b'%', ..] => byte.is_ascii_alphabetic(),
            literal => literal.first().is_some_and(|first| first.to_ascii_lowercase() == byte),
        };
        let patterns = (0..128).map(|byte| table.iter().filter(|(pattern, _)| may_start(pattern, byte)).collect());
        Self { text, position: 0, patterns: patterns.collect() }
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

    /// Takes what comes next, if it matches.
    pub fn take_phrase(&mut self, pattern: &str) -> Option<Phrase<'a>> {
        let phrase = self.phrase_at(skip(self.text, self.position, u8::is_ascii_whitespace), pattern)?;
        self.position = phrase.span.end;
        Some(phrase)
    }

    /// Takes a run of eight-digit words, with or without commas. One that a colon follows is the next row's address.
    pub fn take_words(&mut self, limit: usize) -> Vec<u32> {
        let mut words = Vec::new();
        while words.len() < limit {
            let start = skip(self.text, self.position, |byte| byte.is_ascii_whitespace() || *byte == b',');
            match field(self.text, start, b'8') {
                Some((end, word)) if self.text.as_bytes().get(end) != Some(&b':') => {
                    words.push(word as u32);
                    self.position = end;
                }
                _ => break,
            }
        }
        words
    }

    fn phrase_at(&self, start: usize, pattern: &str) -> Option<Phrase<'a>> {
        // Most attempts fail, so the fields are only kept on a second go.
        let end = matches(self.text, start, pattern.as_bytes(), 0, &mut |_, _, _| {})?;
        let mut phrase = Phrase { span: start..end, whole: self.text.get(start..end)?, ..Phrase::default() };
        matches(self.text, start, pattern.as_bytes(), 0, &mut |index, range, number| {
            (phrase.texts[index], phrase.numbers[index]) = (self.text.get(range).unwrap_or_default().trim(), number);
        });
        Some(phrase)
    }
}

impl<'a, T: Copy> Iterator for Scanner<'a, T> {
    type Item = (T, Phrase<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = self.text.as_bytes();
        for start in self.position..bytes.len() {
            if start > 0 && is_identifier(&bytes[start - 1]) && is_identifier(&bytes[start]) {
                continue;
            }
            for (pattern, kind) in self.patterns.get(bytes[start].to_ascii_lowercase() as usize).into_iter().flatten() {
                if let Some(phrase) = self.phrase_at(start, pattern) {
                    self.position = phrase.span.end;
                    return Some((*kind, phrase));
                }
            }
        }
        self.position = bytes.len();
        None
    }
}

fn is_identifier(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn skip(text: &str, start: usize, wanted: impl Fn(&u8) -> bool) -> usize {
    start + text.as_bytes()[start..].iter().take_while(|byte| wanted(byte)).count()
}

/// Where the match ends. `keep` is given each field's index, place and value.
fn matches(
    text: &str,
    mut at: usize,
    mut pattern: &[u8],
    mut index: usize,
    keep: &mut impl FnMut(usize, Range<usize>, u64),
) -> Option<usize> {
    let bytes = text.as_bytes();
    loop {
        match pattern {
            [] => return Some(at),
            [b' ', rest @ ..] => (at, pattern) = (skip(text, at, u8::is_ascii_whitespace), rest),
            [b'%', kind @ (b's' | b'S'), rest @ ..] => {
                let room =
                    bytes[at..].iter().take(MAX_TEXT).take_while(|&&byte| byte != b'\n' || *kind == b'S').count();
                // Where a space follows, an end inside white space is no different from one at its start.
                let is_new =
                    |&end: &usize| end == at || rest.first() != Some(&b' ') || !bytes[end - 1].is_ascii_whitespace();
                let found = (at..=at + room)
                    .filter(is_new)
                    .find_map(|end| Some((end, matches(text, end, rest, index + 1, keep)?)));
                let (end, whole_end) = found?;
                keep(index, at..end, 0);
                return Some(whole_end);
            }
            [b'%', kind, rest @ ..] => {
                let (end, number) = field(text, at, *kind)?;
                keep(index, at..end, number);
                (at, pattern, index) = (end, rest, index + 1);
            }
            [literal, rest @ ..] if bytes.get(at)?.eq_ignore_ascii_case(literal) => (at, pattern) = (at + 1, rest),
            _ => return None,
        }
    }
}

/// A field's end and its value.
fn field(text: &str, at: usize, kind: u8) -> Option<(usize, u64)> {
    let bytes = text.as_bytes();
    let run = |start: usize, wanted: fn(&u8) -> bool| {
        let length = bytes[start..].iter().take(MAX_TEXT).take_while(|byte| wanted(byte)).count();
        (length > 0).then_some(start + length)
    };
    match kind {
        b'i' => Some((run(at, is_identifier)?, 0)),
        b'w' => Some((run(at, |byte| is_identifier(byte) || *byte == b'.')?, 0)),
        b'd' | b'n' => {
            let end = run(at, u8::is_ascii_digit).filter(|end| kind == b'd' || end - at <= 3)?;
            Some((end, text[at..end].parse().ok()?))
        }
        _ => {
            let start = if matches!(bytes[at..], [b'0', b'x' | b'X', ..]) { at + 2 } else { at };
            let end = run(start, u8::is_ascii_hexdigit).filter(|end| kind == b'x' || end - start == 8)?;
            Some((end, u64::from_str_radix(&text[start..end], 16).ok()?))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_found_after_any_prefix_and_across_lines() {
        let table = &[("process %s pid %d", ())];
        let (_, phrase) =
            Scanner::new("é 12:00 subprocess x pid 1; Process Web Content\npid 42", table).next().unwrap();
        assert_eq!((phrase.texts[0], phrase.numbers[1]), ("Web Content", 42));
    }

    #[test]
    fn a_word_that_is_cut_off_is_no_word() {
        let mut scanner = Scanner::<()>::new("0000002a, 0x0000ffff 1234", &[]);
        assert_eq!(scanner.take_words(8), [42, 0xffff]);
    }
}
