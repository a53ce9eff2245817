//! Where the boxes of a picture go: a column for each lane, slid up or down to keep the edges between lanes short.

use std::collections::HashMap;

use stallscope_model::graph::{Edge, Graph};

use super::wrap;

pub const CHARACTER_WIDTH: i64 = 7;
pub const LINE_HEIGHT: i64 = 14;
pub const PADDING: i64 = 4;
pub const LANE_HEADING: i64 = 30;
const MAX_LINES: usize = 5;

#[derive(Clone, Copy)]
pub struct Spacing {
    /// Between two lanes, for edges and their labels.
    pub gutter: i64,
    left_margin: i64,
    max_columns: usize,
}

impl Spacing {
    pub const ROOMY: Self = Self { gutter: 150, left_margin: 70, max_columns: 44 };
    /// Five lanes on a page, at nearly full size.
    pub const TIGHT: Self = Self { gutter: 84, left_margin: 20, max_columns: 22 };
}

pub struct NodeBox {
    pub lane: usize,
    pub top: i64,
    pub height: i64,
    pub lines: Vec<String>,
}

impl NodeBox {
    pub fn middle(&self) -> i64 {
        self.top + self.height / 2
    }
}

pub struct Layout {
    /// One for each node.
    pub boxes: Vec<NodeBox>,
    /// The top and bottom of each lane.
    pub lanes: Vec<(i64, i64)>,
    /// Of the addresses, which start each box.
    pub pc_width: i64,
    pub box_width: i64,
    pub spacing: Spacing,
}

impl Layout {
    pub fn new(graph: &Graph, links: &[(usize, usize, &Edge)], top: i64, spacing: Spacing) -> Self {
        let units: HashMap<_, _> = graph.lanes().into_iter().map(|(unit, _)| unit).zip(0..).collect();
        let columns = graph.nodes.iter().map(|node| node.text.len()).max().unwrap_or(0).clamp(16, spacing.max_columns);
        // A small graph has room for its edges to stay apart.
        let gap = if graph.nodes.len() <= 60 { 20 } else { 3 };
        let mut lanes = vec![(0, LANE_HEADING); units.len()];
        let mut boxes = Vec::new();
        for node in &graph.nodes {
            let lane = units[node.unit.as_str()];
            let lines = wrap(&node.text, columns, MAX_LINES);
            let height = lines.len() as i64 * LINE_HEIGHT + 2 * PADDING;
            boxes.push(NodeBox { lane, top: lanes[lane].1, height, lines });
            lanes[lane].1 += height + gap;
        }
        let mut shifts = vec![0; units.len()];
        for lane in 1..units.len() {
            // Configuration is written long before it is used, and would pull the main loops apart.
            let handshakes = links.iter().filter(|link| graph.nodes[link.0].class != "config");
            let ends = handshakes.flat_map(|&(from, to, _)| [(&boxes[from], &boxes[to]), (&boxes[to], &boxes[from])]);
            let to_the_left = ends.filter(|(here, there)| here.lane == lane && there.lane + 1 == lane);
            let mut offsets: Vec<_> = to_the_left.map(|(here, there)| there.middle() - here.middle()).collect();
            offsets.sort_unstable();
            shifts[lane] = shifts[lane - 1] + offsets.get(offsets.len() / 2).unwrap_or(&0);
        }
        let highest = shifts.iter().copied().min().unwrap_or(0);
        shifts.iter_mut().for_each(|shift| *shift += top - highest);
        boxes.iter_mut().for_each(|node| node.top += shifts[node.lane]);
        let lanes = lanes.iter().zip(&shifts).map(|((top, bottom), shift)| (top + shift, bottom + shift)).collect();
        let digits = graph.nodes.iter().map(|node| format!("{:x}", node.pc.0).len()).max().unwrap_or(0);
        let pc_width = (digits as i64 + 1) * CHARACTER_WIDTH;
        Self { boxes, lanes, pc_width, box_width: pc_width + columns as i64 * CHARACTER_WIDTH + 2 * PADDING, spacing }
    }

    pub fn left(&self, lane: usize) -> i64 {
        self.spacing.left_margin + lane as i64 * (self.box_width + self.spacing.gutter)
    }
}
