//! A listing, a dump or a log as plain text.
//!
//! Timestamps and other prefixes stay, since they order a log.

/// Line ends, and what web pages and editors put in unseen.
const CHARACTERS: [(&str, &str); 7] = [
    ("\r\r\n", "\n"),
    ("\r\n", "\n"),
    ("\r", "\n"),
    ("\u{feff}", ""),
    ("\u{200b}", ""),
    ("\u{a0}", " "),
    ("\u{202f}", " "),
];

/// The same lines, without colours or mail quoting. It is UTF-8, unless a byte order mark says otherwise.
pub fn plain_text(bytes: &[u8]) -> String {
    let decoded = encoding_rs::UTF_8.decode(bytes).0.into_owned();
    let text = CHARACTERS
        .iter()
        .fold(decoded, |text, (from, to)| if text.contains(from) { text.replace(from, to) } else { text });
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        plain.extend(anstream::adapter::strip_str(unquoted(line)));
    }
    plain
}

fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.trim_start_matches([' ', '\t']).strip_prefix('>') {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line
}

#[cfg(test)]
mod tests {
    use super::plain_text;

    const PLAIN: &str = "a = 1\n\tb => 2\n";

    #[test]
    fn line_ends_quotes_colours_and_utf16_give_the_plain_text() {
        for text in
            ["a\u{a0}= 1\r\n\tb => 2\r\n", "> > a = 1\n>> \tb => 2\n", "\x1b[33;1ma\x1b[0m = 1\x1b(B\x1b[K\n\tb => 2\n"]
        {
            assert_eq!(plain_text(text.as_bytes()), PLAIN, "{text:?}");
        }
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_eq!(plain_text(&Vec::from_iter(format!("\u{feff}{PLAIN}").encode_utf16().flat_map(order))), PLAIN);
        }
    }

    #[test]
    fn what_only_looks_like_an_encoding_stays() {
        let text = "INST=3D000102 root=UUID=3D4F=20 C:\\new\\nightly\\nodes a&gt;b #011 ^[[0m";
        assert_eq!(plain_text(text.as_bytes()), text);
    }
}
