//! Chooses each column's method, and writes its parameters and planes.

use std::ops::Range;

use super::column::{Method, SECTIONS, Transform, put_varint, signed_difference, write_scale};
use super::dictionary::Dictionary;
use crate::description::{Description, Kind};

/// How many of a counter's values are looked at to choose what to take it from.
const SAMPLES: usize = 8;

/// One register of a block, across its instances.
struct Lineage {
    kind: Kind,
    bits: u8,
    /// The lineage of the earlier counter of its queue.
    queue_partner: Option<usize>,
    /// Whether a later column could be taken from one of its own.
    is_followed: bool,
    /// If so, the newest that moves, and that column's values.
    newest: (usize, Vec<u64>),
    dictionary: Option<Box<Dictionary>>,
}

impl Lineage {
    fn new(kind: Kind, bits: u8, instances: usize) -> Self {
        let is_followed = kind == Kind::Counter && instances > 1;
        Self {
            kind,
            bits: bits.clamp(1, 64),
            queue_partner: None,
            is_followed,
            newest: (0, Vec::new()),
            dictionary: None,
        }
    }
}

/// Columns must be added in rising order.
pub struct ColumnEncoder {
    /// The registers of each block in turn, then one for the columns that are not described.
    lineages: Vec<Lineage>,
    /// For each block: its columns, and its lineages.
    blocks: Vec<(Range<usize>, Range<usize>)>,
    /// Those of the column at hand.
    values: Vec<u64>,
    terms: Vec<u64>,
    pub methods: Vec<u8>,
    pub parameters: Vec<u8>,
    pub sections: [Vec<u8>; SECTIONS],
}

impl ColumnEncoder {
    /// `sections` are empty, and lend their room.
    pub fn new(description: &Description, sections: [Vec<u8>; SECTIONS]) -> Self {
        let (mut lineages, mut blocks, mut first_column) = (Vec::new(), Vec::new(), 0);
        for block in &description.blocks {
            let (first, instances) = (lineages.len(), block.instances.len());
            lineages.extend(block.registers.iter().map(|it| Lineage::new(it.kind, it.bits, instances)));
            for queue in &block.queues {
                let (earlier, later) = (queue.produced.min(queue.consumed), queue.produced.max(queue.consumed));
                if earlier < later && (later as usize) < block.registers.len() {
                    lineages[first + earlier as usize].is_followed = true;
                    lineages[first + later as usize].queue_partner = Some(first + earlier as usize);
                }
            }
            let end_column = first_column + instances * block.registers.len();
            blocks.push((first_column..end_column, first..lineages.len()));
            first_column = end_column;
        }
        lineages.push(Lineage::new(Kind::Level, 64, 1));
        let (values, terms, methods, parameters) = Default::default();
        Self { lineages, blocks, values, terms, methods, parameters, sections }
    }

    pub fn add_constant(&mut self, value: u64) {
        self.methods.push(Method::CONSTANT.to_byte());
        put_varint(&mut self.parameters, value);
    }

    /// `series` appends the column's values, which are not all the same.
    pub fn add(&mut self, column: usize, series: impl FnOnce(&mut Vec<u64>)) {
        self.values.clear();
        series(&mut self.values);
        let own = self.lineage_of(column);
        let is_counter = self.lineages[own].kind == Kind::Counter || self.lineages[own].queue_partner.is_some();
        let method = if is_counter { self.add_counter(column, own) } else { self.add_level(own) };
        self.methods.push(method.to_byte());
        if let Lineage { is_followed: true, newest, .. } = &mut self.lineages[own] {
            newest.0 = column;
            std::mem::swap(&mut newest.1, &mut self.values);
        }
    }

    fn lineage_of(&self, column: usize) -> usize {
        let block = self.blocks.iter().find(|(columns, _)| column < columns.end);
        block.map_or(self.lineages.len() - 1, |(columns, own)| own.start + (column - columns.start) % own.len())
    }

    /// A counter is taken from whichever it follows most closely: the other counter of its queue, its own last value,
    /// or the same counter of an earlier instance, as with a clock that all share.
    fn add_counter(&mut self, column: usize, own: usize) -> Method {
        let values = &self.values[..];
        let used_bits = 64 - values.iter().fold(0, |bits, value| bits | value).leading_zeros();
        let bits = self.lineages[own].bits.max(used_bits as u8);
        let partner = |lineage: usize| {
            let (at, bases) = &self.lineages[lineage].newest;
            (bases.len() == values.len()).then(|| (spread(values, bases, bits), column - at, &bases[..]))
        };
        let step_spread = spread(&values[1..], values, bits);
        let in_queue = self.lineages[own].queue_partner.and_then(partner).filter(|found| found.0 / 4 <= step_spread);
        let chosen = in_queue.or_else(|| partner(own).filter(|found| found.0 < step_spread / 2));
        let (transform, parameter, values, bases) = match chosen {
            Some((_, distance, bases)) => (Transform::Paired, distance as u64, values, bases),
            None => (Transform::Delta, values[0], &values[1..], values),
        };
        [bits.into(), parameter].into_iter().for_each(|parameter| put_varint(&mut self.parameters, parameter));
        self.terms.clear();
        self.terms.extend(values.iter().zip(bases).map(move |(&value, &base)| signed_difference(value, base, bits)));
        write_terms(transform, &self.terms, &mut self.parameters, &mut self.sections)
    }

    fn add_level(&mut self, own: usize) -> Method {
        let (values, indexed) = (&self.values[..], Method { transform: Transform::Indexed, width: 1 });
        let dictionary = self.lineages[own].dictionary.get_or_insert_default();
        let Some(table) = dictionary.index(values, &mut self.sections[indexed.sections().start]) else {
            return write_terms(Transform::Plain, values, &mut self.parameters, &mut self.sections);
        };
        self.parameters.extend(table);
        indexed
    }
}

/// How far apart some of the differences between `values` and `bases` lie. Neither is empty.
fn spread(values: &[u64], bases: &[u64], bits: u8) -> u64 {
    let places = (0..SAMPLES).map(|sample| sample * values.len() / SAMPLES);
    let differences = places.map(|at| signed_difference(values[at], bases[at], bits) as i64);
    let (least, most) = differences.fold((i64::MAX, i64::MIN), |(least, most), it| (least.min(it), most.max(it)));
    most.abs_diff(least)
}

fn write_terms(transform: Transform, terms: &[u64], parameters: &mut Vec<u8>, sections: &mut [Vec<u8>]) -> Method {
    let (bias, shift, width) = write_scale(terms, parameters);
    let method = Method { transform, width };
    for (section, shift) in sections[method.sections()].iter_mut().zip((shift..).step_by(8)) {
        section.extend(terms.iter().map(move |term| (term.wrapping_sub(bias) >> shift) as u8));
    }
    method
}
