//! Hexagon packets by the units that they occupy, with the stalls and the busiest unit of each hardware loop.
//!
//! The instructions of a packet are lettered, and a cell holds the letter of whichever has that unit.

use std::io::{self, Write};

use stallscope_isa::hexagon::{Load, Loop, Occupancy, Row, UNITS};
use stallscope_model::graph::Graph;

use crate::graph::{ALARM, FONTS, Spacing, draw_svg, escaped};
use crate::{counted, printable};

const MARGIN: usize = 20;
const LINE_HEIGHT: usize = 16;
const CHARACTER_WIDTH: usize = 7;
const CELL_WIDTH: usize = 44;
/// By an instruction's position in its packet.
const FILLS: [&str; 5] = ["#c9e2fa", "#cdebc5", "#fde3c0", "#e2d3f5", "#faf3b5"];

fn letter(position: usize) -> char {
    char::from(b'a' + position as u8)
}

fn heading(unit: &str) -> String {
    unit.trim_start_matches("CVI_").replace("SLOT", "S")
}

/// The positions of the instructions that hold a unit: several when it is over-subscribed.
fn holders(row: &Row, unit: &str) -> Vec<usize> {
    (0..row.instructions.len()).filter(|&position| row.instructions[position].units.contains(&unit)).collect()
}

fn load_text(load: &Load) -> String {
    format!("{} ({} of {})", load.units.join("+"), load.used, load.available)
}

fn loop_summary(each: &Loop) -> String {
    let place = each.function.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
    let unit = each.busiest_unit.as_ref().map(|load| format!("; busiest unit {}", load_text(load)));
    let slot = each.busiest_slot.as_ref().filter(|&slot| Some(slot) != each.busiest_unit.as_ref());
    format!(
        "loop{} {}..{}{place}: {} and {} an iteration{}{}",
        each.level,
        each.start,
        each.end,
        counted(each.packets, "packet"),
        counted(each.stall_cycles as usize, "stall cycle"),
        unit.unwrap_or_default(),
        slot.map(|load| format!(", busiest slot {}", load_text(load))).unwrap_or_default(),
    )
}

/// The dependencies, and then the chart.
pub fn write_text(graph: &Graph, occupancy: &Occupancy, out: &mut dyn Write) -> io::Result<()> {
    crate::graph::write_text(graph, out)?;
    let Occupancy { packets, loops } = occupancy;
    let headings = UNITS.map(heading);
    let pc_width = packets.iter().map(|row| row.pc.to_string().len()).fold("packet".len(), usize::max);
    writeln!(out, "\nloop {:>pc_width$}  {}  stall", "packet", headings.join(" "))?;
    for row in packets {
        let [inner, outer] = row.in_loop;
        row.symbol.iter().try_for_each(|symbol| writeln!(out, "<{}>:", printable(symbol)))?;
        let cell = |(unit, heading): (&str, &String)| {
            let letters: String = holders(row, unit).into_iter().map(letter).collect();
            format!("{:1$}", if letters.is_empty() { "." } else { &letters }, heading.len())
        };
        let cells: Vec<_> = UNITS.into_iter().zip(&headings).map(cell).collect();
        let stall = if row.stall > 0 { row.stall.to_string() } else { String::new() };
        let bars = format!("{}{}", if outer { '1' } else { ' ' }, if inner { '0' } else { ' ' });
        let chart = format!("{bars:4} {:>pc_width$}  {}  {stall:>5}", row.pc, cells.join(" "));
        let texts = row.instructions.iter().enumerate().map(|(at, it)| format!("{}: {}", letter(at), it.text));
        let lines: Vec<_> = texts.chain(row.illegal.iter().map(|why| format!("ILLEGAL: {why}"))).collect();
        writeln!(out, "{chart}  {}", lines.join(&format!("\n{:1$}  ", "", chart.len())))?;
    }
    writeln!(out)?;
    if loops.is_empty() {
        writeln!(out, "no hardware loops")?;
    }
    loops.iter().try_for_each(|each| writeln!(out, "{}", printable(&loop_summary(each))))
}

/// DOT has no room for the chart, so the loops become notes.
pub fn write_dot(graph: &Graph, occupancy: &Occupancy, out: &mut dyn Write) -> io::Result<()> {
    let mut graph = graph.clone();
    graph.notes.extend(occupancy.loops.iter().map(loop_summary));
    crate::graph::write_dot(&graph, out)
}

/// The chart, with the dependencies to its right.
pub fn write_svg(graph: &Graph, occupancy: &Occupancy, out: &mut dyn Write) -> io::Result<()> {
    let mut picture = Vec::new();
    let (graph_width, graph_height) = draw_svg(graph, Spacing::ROOMY, &mut picture)?;
    let graph = String::from_utf8_lossy(&picture);
    let mut chart = Chart { body: Vec::new(), right: 0, y: MARGIN };
    chart.draw(occupancy)?;
    let width = chart.right + MARGIN + graph_width;
    let height = (chart.y + MARGIN).max(graph_height);
    write!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" "#)?;
    writeln!(out, r#"viewBox="0 0 {width} {height}" font-family="{FONTS}" font-size="11.5">"#)?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    out.write_all(&chart.body)?;
    writeln!(out, r#"<g transform="translate({} 0)">{graph}</g></svg>"#, chart.right + MARGIN)
}

struct Chart {
    body: Vec<u8>,
    right: usize,
    /// The top of the next line.
    y: usize,
}

impl Chart {
    const GRID_LEFT: usize = MARGIN + 104;
    const STALL_LEFT: usize = Self::GRID_LEFT + UNITS.len() * CELL_WIDTH + 8;
    const TEXT_LEFT: usize = Self::STALL_LEFT + CELL_WIDTH;

    fn text(&mut self, x: usize, colour: &str, text: &str) -> io::Result<()> {
        self.right = self.right.max(x + text.chars().count() * CHARACTER_WIDTH);
        writeln!(self.body, r#"<text x="{x}" y="{}" fill="{colour}">{}</text>"#, self.y + 12, escaped(text))
    }

    fn rectangle(&mut self, x: usize, (width, height): (usize, usize), fill: &str) -> io::Result<()> {
        writeln!(self.body, r#"<rect x="{x}" y="{}" width="{width}" height="{height}" fill="{fill}"/>"#, self.y)
    }

    fn line(&mut self, x: usize, colour: &str, text: &str) -> io::Result<()> {
        self.text(x, colour, text)?;
        self.y += LINE_HEIGHT;
        Ok(())
    }

    fn draw(&mut self, occupancy: &Occupancy) -> io::Result<()> {
        occupancy.loops.iter().try_for_each(|each| self.line(MARGIN, "black", &loop_summary(each)))?;
        self.y += LINE_HEIGHT;
        for (column, unit) in UNITS.into_iter().enumerate() {
            self.text(Self::GRID_LEFT + column * CELL_WIDTH + 3, "black", &heading(unit))?;
        }
        self.text(MARGIN, "black", "loop  packet")?;
        self.line(Self::STALL_LEFT, "black", "stall")?;
        occupancy.packets.iter().try_for_each(|row| self.row(row))
    }

    fn row(&mut self, row: &Row) -> io::Result<()> {
        row.symbol.iter().try_for_each(|symbol| self.line(MARGIN, "black", &format!("{symbol}:")))?;
        let height = (row.instructions.len() + usize::from(row.illegal.is_some())).max(1) * LINE_HEIGHT;
        let top = self.y;
        for level in (0..2).filter(|&level| row.in_loop[level]) {
            self.rectangle(MARGIN + 10 * (1 - level), (5, height + 3), "#69737f")?;
        }
        self.text(MARGIN + 26, "#555", &row.pc.to_string())?;
        for (column, unit) in UNITS.into_iter().enumerate() {
            let (x, holders) = (Self::GRID_LEFT + column * CELL_WIDTH, holders(row, unit));
            let (fill, ink) = match holders[..] {
                [] => ("#f3f4f6", "black"),
                [position] => (FILLS[position % FILLS.len()], "black"),
                _ => (ALARM, "white"),
            };
            self.rectangle(x, (CELL_WIDTH - 2, height), fill)?;
            if !holders.is_empty() {
                self.text(x + 3, ink, &holders.into_iter().map(letter).collect::<String>())?;
            }
        }
        if row.stall > 0 {
            self.text(Self::STALL_LEFT, ALARM, &format!("+{}", row.stall))?;
        }
        for (position, instruction) in row.instructions.iter().enumerate() {
            self.rectangle(Self::TEXT_LEFT - 3, (13, LINE_HEIGHT), FILLS[position % FILLS.len()])?;
            self.text(Self::TEXT_LEFT, "black", &letter(position).to_string())?;
            self.line(Self::TEXT_LEFT + 16, "black", &instruction.text)?;
        }
        row.illegal.iter().try_for_each(|why| self.line(Self::TEXT_LEFT, ALARM, why))?;
        self.y = top + height + 3;
        Ok(())
    }
}
