//! Edges within a lane are thin arcs on its left. Edges between lanes are heavy, coloured by their source, and named.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::io::{self, Write};

use stallscope_model::graph::{Edge, Graph};

use super::layout::{CHARACTER_WIDTH, LINE_HEIGHT, Layout, NodeBox, PADDING, Spacing};
use super::{ALARM, PLAIN, Style, style_of, styles};
use crate::printable;

pub(crate) const FONTS: &str = "DejaVu Sans Mono, Menlo, Consolas, monospace";
const MARGIN: i64 = 20;
const LEGEND_HEIGHT: i64 = 56;

pub(crate) fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn text_width(text: &str) -> i64 {
    text.chars().count() as i64 * CHARACTER_WIDTH
}

/// A cubic curve.
struct Curve([(i64, i64); 4]);

impl Curve {
    fn between(layout: &Layout, from: &NodeBox, to: &NodeBox) -> Self {
        let (left, right) =
            (|node: &NodeBox| layout.left(node.lane), |node: &NodeBox| layout.left(node.lane) + layout.box_width);
        // Leaving below the middle and arriving above it keeps the two directions of a handshake apart.
        let (start_y, end_y) = (from.middle() + 4, to.middle() - 4);
        let reach = layout.spacing.gutter / 2;
        let (start, end, out, back) = match from.lane.cmp(&to.lane) {
            Ordering::Less => (right(from), left(to), reach, -reach),
            Ordering::Greater => (left(from), right(to), -reach, reach),
            Ordering::Equal => {
                let bulge = (10 + 2 * (start_y - end_y).abs().isqrt()).min(70);
                (left(from), left(to), -bulge, -bulge)
            }
        };
        Self([(start, start_y), (start + out, start_y), (end + back, end_y), (end, end_y)])
    }

    fn at(&self, percent: i64) -> (i64, i64) {
        let (t, u) = (percent, 100 - percent);
        let weighted = self.0.iter().zip([u * u * u, 3 * u * u * t, 3 * u * t * t, t * t * t]);
        let (x, y) = weighted.fold((0, 0), |(x, y), (point, weight)| (x + point.0 * weight, y + point.1 * weight));
        (x / 1_000_000, y / 1_000_000)
    }
}

struct Picture<'a> {
    graph: &'a Graph,
    layout: Layout,
    styles: Vec<(&'static str, Style)>,
    out: &'a mut dyn Write,
}

pub fn write_svg(graph: &Graph, out: &mut dyn Write) -> io::Result<()> {
    draw_svg(graph, Spacing::ROOMY, out).map(drop)
}

/// Gives the picture's width and height.
pub(crate) fn draw_svg(graph: &Graph, spacing: Spacing, out: &mut dyn Write) -> io::Result<(usize, usize)> {
    let mut links = graph.links();
    let layout = Layout::new(graph, &links, LEGEND_HEIGHT + graph.notes.len() as i64 * LINE_HEIGHT, spacing);
    let styles = styles(graph);
    let mut legend: Vec<_> = styles.iter().map(|(_, style)| *style).collect();
    if graph.nodes.iter().any(|node| node.current) || graph.edges.iter().any(|edge| edge.unmet) {
        legend.push(Style { legend: "red: stands here, or unmet", fill: PLAIN.fill, line: ALARM });
    }
    let widths = graph.notes.iter().map(|note| text_width(note)).chain([
        legend.iter().map(|style| text_width(style.legend) + 36).sum(),
        layout.left(layout.lanes.len()) - spacing.gutter,
    ]);
    let width = widths.max().unwrap_or(0) + 2 * MARGIN;
    let height = layout.lanes.iter().map(|lane| lane.1).max().unwrap_or(LEGEND_HEIGHT) + MARGIN;
    writeln!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" "#)?;
    writeln!(out, r#"  viewBox="0 0 {width} {height}" font-family="{FONTS}" font-size="11.5">"#)?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let mut picture = Picture { graph, layout, styles, out };
    picture.heading(&legend)?;
    // What matters most is drawn last, on top.
    links.sort_by_key(|&(from, to, edge)| {
        (edge.unmet, picture.layout.boxes[from].lane != picture.layout.boxes[to].lane)
    });
    links.iter().try_for_each(|&link| picture.edge(link))?;
    picture.nodes()?;
    picture.labels(&links)?;
    writeln!(out, "</svg>")?;
    Ok((width as usize, height as usize))
}

impl Picture<'_> {
    fn heading(&mut self, legend: &[Style]) -> io::Result<()> {
        let mut x = MARGIN;
        for Style { legend, fill, line } in legend {
            write!(self.out, r#"<rect x="{x}" y="16" width="14" height="14" rx="2" fill="{fill}" stroke="{line}"/>"#)?;
            writeln!(self.out, r#"<text x="{}" y="27">{}</text>"#, x + 20, escaped(legend))?;
            x += text_width(legend) + 36;
        }
        for (note, row) in self.graph.notes.iter().zip(0..) {
            writeln!(self.out, r#"<text x="{MARGIN}" y="{}">{}</text>"#, 48 + row * LINE_HEIGHT, escaped(note))?;
        }
        for (lane, (unit, _)) in self.graph.lanes().into_iter().enumerate() {
            let (x, y) = (self.layout.left(lane), self.layout.lanes[lane].0 + 20);
            writeln!(self.out, r#"<text x="{x}" y="{y}" font-size="17" font-weight="bold">{}</text>"#, escaped(unit))?;
        }
        Ok(())
    }

    fn colour(&self, from: usize, edge: &Edge) -> &'static str {
        if edge.unmet { ALARM } else { style_of(&self.styles, self.graph.nodes[from].class).line }
    }

    fn edge(&mut self, (from, to, edge): (usize, usize, &Edge)) -> io::Result<()> {
        let (colour, from, to) = (self.colour(from, edge), &self.layout.boxes[from], &self.layout.boxes[to]);
        let Curve([(x0, y0), (x1, y1), (x2, y2), (x3, y3)]) = Curve::between(&self.layout, from, to);
        let (stroke, head) = match (edge.unmet, from.lane == to.lane) {
            (true, _) => (r#"stroke-width="3" stroke-dasharray="7 4""#, 11),
            (false, false) => (r#"stroke-width="1.8""#, 9),
            (false, true) => (r#"stroke-width="0.8" opacity="0.6""#, 5),
        };
        let title = escaped(&format!("{}: {} -> {}", edge.resource, edge.from, edge.to));
        let (back, half) = (head * (x2 - x3).signum(), head / 2);
        write!(self.out, r#"<g><title>{title}</title><path d="M{x0} {y0}C{x1} {y1} {x2} {y2} {x3} {y3}" "#)?;
        write!(self.out, r#"fill="none" stroke="{colour}" {stroke}/>"#)?;
        writeln!(self.out, r#"<path d="M{x3} {y3}l{back} -{half}v{}z" fill="{colour}"/></g>"#, 2 * half)
    }

    fn nodes(&mut self) -> io::Result<()> {
        for (node, NodeBox { lane, top, height, lines }) in self.graph.nodes.iter().zip(&self.layout.boxes) {
            let Style { fill, line, .. } = style_of(&self.styles, node.class);
            let (line, weight) = if node.current { (ALARM, 3.5) } else { (line, 0.6) };
            let (left, width) = (self.layout.left(*lane), self.layout.box_width);
            write!(self.out, "<g><title>{}</title>", escaped(&format!("{} {}", node.id, node.text)))?;
            write!(self.out, r#"<rect x="{left}" y="{top}" width="{width}" height="{height}" rx="3" "#)?;
            write!(self.out, r#"fill="{fill}" stroke="{line}" stroke-width="{weight}"/>"#)?;
            let (x, y) = (left + PADDING, top + PADDING + 11);
            write!(self.out, r##"<text x="{x}" y="{y}" fill="#555">{:x}</text>"##, node.pc.0)?;
            for (text, row) in lines.iter().zip(0..) {
                let (x, y) = (x + self.layout.pc_width, y + row * LINE_HEIGHT);
                write!(self.out, r#"<text x="{x}" y="{y}">{}</text>"#, escaped(text))?;
            }
            writeln!(self.out, "</g>")?;
        }
        Ok(())
    }

    /// A label goes on its edge where a gutter still has room. Edges that meet at a node share one.
    fn labels(&mut self, links: &[(usize, usize, &Edge)]) -> io::Result<()> {
        let (mut taken, mut named) = (HashSet::new(), HashSet::new());
        let gutter = self.layout.spacing.gutter;
        let pitch = self.layout.box_width + gutter;
        for &(from, to, edge) in links.iter().rev() {
            let (start, end) = (&self.layout.boxes[from], &self.layout.boxes[to]);
            let key = (to, start.lane, &edge.resource);
            if (start.lane == end.lane && !edge.unmet) || named.contains(&key) {
                continue;
            }
            let (curve, half) = (Curve::between(&self.layout, start, end), text_width(&edge.resource) / 2 + 2);
            let cell = |x: i64, y: i64| ((x - self.layout.left(0)).div_euclid(pitch), y / (LINE_HEIGHT / 2));
            let is_free = |&(x, y): &(i64, i64)| {
                let into_gutter = (x - self.layout.left(0)).rem_euclid(pitch) - self.layout.box_width;
                let fits = start.lane == end.lane || (into_gutter - gutter / 2).abs() <= (gutter / 2 - half).max(8);
                fits && [-LINE_HEIGHT, -7, 0, 7, LINE_HEIGHT].iter().all(|offset| !taken.contains(&cell(x, y + offset)))
            };
            let along = (0..45).step_by(2).flat_map(|away| [50 - away, 50 + away]);
            let Some((x, y)) = along.map(|percent| curve.at(percent)).find(is_free) else { continue };
            taken.insert(cell(x, y));
            named.insert(key);
            let (colour, x) = (self.colour(from, edge), x.max(half));
            write!(self.out, r#"<rect x="{}" y="{}" width="{}" height="14" rx="3" "#, x - half, y - 7, 2 * half)?;
            write!(self.out, r#"fill="white" opacity="0.9"/><text x="{x}" y="{}" text-anchor="middle" "#, y + 4)?;
            writeln!(self.out, r#"fill="{colour}" font-weight="bold">{}</text>"#, escaped(&edge.resource))?;
        }
        Ok(())
    }
}
