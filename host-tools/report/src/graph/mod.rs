//! A dependency graph as text, as DOT, and as a picture that needs no Graphviz.

mod dot;
mod layout;
mod svg;
mod text;

use stallscope_model::graph::Graph;

pub use dot::write_dot;
pub(crate) use layout::Spacing;
pub use svg::write_svg;
pub(crate) use svg::{FONTS, draw_svg, escaped};
pub use text::write_text;

/// What is unmet, and where a unit stands.
pub(crate) const ALARM: &str = "#d00000";

#[derive(Clone, Copy)]
struct Style {
    legend: &'static str,
    fill: &'static str,
    line: &'static str,
}

const STYLES: [(&str, Style); 9] = [
    ("semaphore", Style { legend: "semaphore", fill: "#fde3c0", line: "#b86200" }),
    ("cb", Style { legend: "circular buffer", fill: "#cdebc5", line: "#24782a" }),
    ("noc", Style { legend: "NOC", fill: "#c9e2fa", line: "#1a62a8" }),
    ("mailbox", Style { legend: "mailbox", fill: "#faf3b5", line: "#857600" }),
    ("mop", Style { legend: "MOP and replay", fill: "#e2d3f5", line: "#6a3cab" }),
    ("math", Style { legend: "SFPU and matrix math", fill: "#fad4e8", line: "#a82a70" }),
    ("config", Style { legend: "configuration and MMIO", fill: "#e6e9ed", line: "#69737f" }),
    ("pack_unpack", Style { legend: "pack and unpack", fill: "#c3eeea", line: "#0b7a70" }),
    ("sync", Style { legend: "sync and stall", fill: "#e9dccf", line: "#7d5a3a" }),
];

/// The classes of other architectures take the same colours, in the order that the graph first uses them.
fn styles(graph: &Graph) -> Vec<(&'static str, Style)> {
    let is_used = |class: &str| graph.nodes.iter().any(|node| node.class == class);
    let (mut styles, spare): (Vec<_>, Vec<_>) = STYLES.into_iter().partition(|(class, _)| is_used(class));
    let mut spare = spare.into_iter().map(|(_, style)| style);
    for node in &graph.nodes {
        if styles.iter().all(|(class, _)| *class != node.class) {
            let colours = if node.class == "other" { None } else { spare.next() };
            styles.push((node.class, Style { legend: node.class, ..colours.unwrap_or(PLAIN) }));
        }
    }
    styles
}

const PLAIN: Style = Style { legend: "", fill: "#ffffff", line: "#8a8f98" };

fn style_of(styles: &[(&str, Style)], class: &str) -> Style {
    styles.iter().find(|(known, _)| *known == class).map_or(PLAIN, |(_, style)| *style)
}

/// Breaks after a space, a comma or a dot where it can, and marks a cut with an ellipsis.
fn wrap(text: &str, columns: usize, max_lines: usize) -> Vec<String> {
    let characters: Vec<char> = crate::printable(text).chars().collect();
    let (mut rest, mut lines) = (&characters[..], Vec::new());
    while rest.len() > columns {
        if lines.len() + 1 == max_lines {
            lines.push(rest[..columns - 1].iter().chain(&['…']).collect());
            return lines;
        }
        let after =
            |separator: char| rest[..columns].iter().rposition(|&c| c == separator).filter(|&at| at > columns / 4);
        let (line, tail) = rest.split_at(after(' ').or(after(',')).or(after('.')).map_or(columns, |at| at + 1));
        lines.push(line.iter().collect());
        rest = tail;
    }
    lines.push(rest.iter().collect());
    lines
}

#[cfg(test)]
mod tests {
    use stallscope_model::graph::{Edge, Node};

    use super::*;

    #[test]
    fn names_from_a_file_stay_text_in_every_format() {
        let hostile = "</text><script>\"];\\\x1b[2J\u{ffff}&";
        let node = |unit: &str| Node {
            id: format!("{unit}{hostile}"),
            unit: format!("{unit}{hostile}"),
            text: hostile.into(),
            ..Node::default()
        };
        let edge = Edge { from: node("a").id, to: node("b").id, resource: hostile.into(), unmet: true };
        let graph = Graph { nodes: vec![node("a"), node("b")], edges: vec![edge], notes: vec![hostile.into()] };
        let [text, dot, svg] = [write_text, write_dot, write_svg].map(|write| {
            let mut out = Vec::new();
            write(&graph, &mut out).unwrap();
            String::from_utf8(out).unwrap()
        });
        assert!([&text, &dot, &svg].iter().all(|out| out.contains("script") && !out.contains('\x1b')));
        assert!(!svg.contains("<script") && !svg.contains('\u{ffff}'));
        assert!(!dot.contains(">\"]"));
    }

    #[test]
    fn long_text_is_wrapped_and_then_cut() {
        assert_eq!(wrap("one two three", 8, 3), ["one two ", "three"]);
        assert_eq!(wrap("abcdefghijklmnopqrstuvwxyz", 8, 2), ["abcdefgh", "ijklmno…"]);
    }
}
