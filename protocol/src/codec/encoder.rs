//! Chooses each column's method, and writes its parameters and planes.

use std::ops::Range;

use super::column::{Method, SECTIONS, Transform, put_varint, write_scale};
use super::dictionary::Dictionary;
use super::vectors::widest;
use super::word::Word;
use crate::description::{Description, Kind};

/// How many of a counter's values are looked at to choose what to take it from.
const SAMPLES: usize = 8;
const SHARED_PLACES: u32 = 8;

/// The values of one column, which are not all the same.
pub trait Series {
    /// Whether any needs more than 32 bits.
    fn is_wide(&self) -> bool;

    fn append_to<W: Word>(&self, values: &mut Vec<W>);
}

/// One register of a block, across its instances.
#[derive(Clone, Copy)]
struct Lineage {
    kind: Kind,
    bits: u8,
    has_instances: bool,
    /// Its place among those that a later column could be taken from.
    followed: Option<u32>,
    /// The same, of the earlier counter of its queue.
    queue_partner: Option<u32>,
    /// Its place among the dictionaries, once it has one.
    dictionary: Option<u32>,
}

impl Lineage {
    fn new(kind: Kind, bits: u8, instances: usize) -> Self {
        let (bits, has_instances) = (bits.clamp(1, 64), instances > 1);
        Self { kind, bits, has_instances, queue_partner: None, followed: None, dictionary: None }
    }
}

/// What the encoder has written.
#[derive(Default)]
pub struct Output {
    pub methods: Vec<u8>,
    pub parameters: Vec<u8>,
    pub sections: [Vec<u8>; SECTIONS],
}

/// Encodes the counters of one width.
#[derive(Default)]
struct Counters<W> {
    /// Those of the column at hand.
    values: Vec<W>,
    terms: Vec<W>,
    /// For each lineage that is followed: its newest column that moves, and that column's values.
    newest: Vec<(usize, Vec<W>)>,
}

/// Columns must be added in rising order.
pub struct ColumnEncoder {
    /// The registers of each block in turn, then one for the columns that are not described.
    lineages: Vec<Lineage>,
    /// For each block: its columns, and its lineages.
    blocks: Vec<(Range<usize>, Range<usize>)>,
    narrow: Counters<i32>,
    wide: Counters<i64>,
    levels: Vec<i64>,
    /// The first serves each register that has only one instance.
    dictionaries: Vec<Dictionary>,
    pub output: Output,
}

impl ColumnEncoder {
    /// `sections` are empty, and lend their room.
    pub fn new(description: &Description, sections: [Vec<u8>; SECTIONS]) -> Self {
        let (mut lineages, mut blocks, mut first_column, mut places) = (Vec::new(), Vec::new(), 0, SHARED_PLACES..);
        for block in &description.blocks {
            let (first, instances) = (lineages.len(), block.instances.len());
            lineages.extend(block.registers.iter().map(|it| Lineage::new(it.kind, it.bits, instances)));
            for lineage in lineages[first..].iter_mut().filter(|it| it.kind == Kind::Counter && it.has_instances) {
                lineage.followed = places.next();
            }
            for queue in &block.queues {
                let (earlier, later) = (queue.produced.min(queue.consumed), queue.produced.max(queue.consumed));
                if earlier < later && (later as usize) < block.registers.len() {
                    let followed = &mut lineages[first + earlier as usize].followed;
                    // A window has thousands of queues, each done with before the next, and so they share their room.
                    let shared =
                        Some(earlier % SHARED_PLACES).filter(|_| instances == 1 && later - earlier < SHARED_PLACES);
                    *followed = followed.or(shared).or_else(|| places.next());
                    lineages[first + later as usize].queue_partner = *followed;
                }
            }
            let end_column = first_column + instances * block.registers.len();
            blocks.push((first_column..end_column, first..lineages.len()));
            first_column = end_column;
        }
        lineages.push(Lineage::new(Kind::Level, 64, 1));
        let (narrow, wide, levels) = Default::default();
        let (dictionaries, output) = (vec![Dictionary::default()], Output { sections, ..Output::default() });
        Self { lineages, blocks, narrow, wide, levels, dictionaries, output }
    }

    pub fn add_constant(&mut self, value: u64) {
        self.output.methods.push(Method::CONSTANT.to_byte());
        put_varint(&mut self.output.parameters, value);
    }

    pub fn add(&mut self, column: usize, series: &impl Series) {
        let own = self.lineage_of(column);
        let lineage = self.lineages[own];
        let is_counter = lineage.kind == Kind::Counter || lineage.queue_partner.is_some();
        let is_wide = lineage.bits > 32 || series.is_wide();
        let counter = match is_wide {
            _ if !is_counter && lineage.followed.is_none() => None,
            true => self.wide.add(column, lineage, series, is_counter.then_some(&mut self.output)),
            false => widest(
                #[inline(always)]
                || self.narrow.add(column, lineage, series, is_counter.then_some(&mut self.output)),
            ),
        };
        let method = counter.unwrap_or_else(|| self.add_level(own, series));
        self.output.methods.push(method.to_byte());
    }

    fn lineage_of(&self, column: usize) -> usize {
        let block = self.blocks.iter().find(|(columns, _)| column < columns.end);
        block.map_or(self.lineages.len() - 1, |(columns, own)| own.start + (column - columns.start) % own.len())
    }

    fn add_level(&mut self, own: usize, series: &impl Series) -> Method {
        self.levels.clear();
        widest(
            #[inline(always)]
            || series.append_to(&mut self.levels),
        );
        let lineage = &mut self.lineages[own];
        if lineage.has_instances && lineage.dictionary.is_none() {
            lineage.dictionary = Some(self.dictionaries.len() as u32);
            self.dictionaries.push(Dictionary::default());
        }
        let dictionary = &mut self.dictionaries[lineage.dictionary.unwrap_or(0) as usize];
        let (output, indexed) = (&mut self.output, Method { transform: Transform::Indexed, width: 1 });
        let Some(table) = dictionary.index(&self.levels, &mut output.sections[indexed.sections().start]) else {
            return write_terms(Transform::Plain, &self.levels, output);
        };
        output.parameters.extend(table);
        indexed
    }
}

impl<W: Word> Counters<W> {
    /// With no `output`, it only keeps the values for a counter that follows them.
    #[inline(always)]
    fn add(
        &mut self,
        column: usize,
        lineage: Lineage,
        series: &impl Series,
        output: Option<&mut Output>,
    ) -> Option<Method> {
        self.values.clear();
        series.append_to(&mut self.values);
        let method = output.map(
            #[inline(always)]
            |output| self.write(column, lineage, output),
        );
        if let Some(place) = lineage.followed.map(|place| place as usize) {
            self.newest.resize(self.newest.len().max(place + 1), (0, Vec::new()));
            self.newest[place].0 = column;
            std::mem::swap(&mut self.newest[place].1, &mut self.values);
        }
        method
    }

    /// A counter is taken from whichever it follows most closely: the other counter of its queue, its own last value,
    /// or the same counter of an earlier instance, as with a clock that all share.
    #[inline(always)]
    fn write(&mut self, column: usize, lineage: Lineage, output: &mut Output) -> Method {
        let values = &self.values[..];
        let used_bits = 64 - values.iter().fold(W::default(), |bits, &value| bits | value).value().leading_zeros();
        let bits = lineage.bits.max(used_bits as u8);
        let partner = |place: u32| {
            let (at, bases) = self.newest.get(place as usize)?;
            (bases.len() == values.len()).then(|| (spread(values, bases, bits), column - at, &bases[..]))
        };
        let step_spread = spread(&values[1..], values, bits);
        let in_queue = lineage.queue_partner.and_then(partner).filter(|found| found.0 / 4 <= step_spread);
        let chosen = in_queue.or_else(|| lineage.followed.and_then(partner).filter(|found| found.0 < step_spread / 2));
        let (transform, parameter, values, bases) = match chosen {
            Some((_, distance, bases)) => (Transform::Paired, distance as u64, values, bases),
            None => (Transform::Delta, values[0].value(), &values[1..], values),
        };
        [bits.into(), parameter].into_iter().for_each(|parameter| put_varint(&mut output.parameters, parameter));
        self.terms.resize(values.len(), W::default());
        for ((term, &value), &base) in self.terms.iter_mut().zip(values).zip(bases) {
            *term = value.minus(base, bits);
        }
        write_terms(transform, &self.terms, output)
    }
}

/// How far apart some of the differences between `values` and `bases` lie. Neither is empty.
fn spread<W: Word>(values: &[W], bases: &[W], bits: u8) -> u64 {
    let places = (0..SAMPLES).map(|sample| sample * values.len() / SAMPLES);
    let differences = places.map(|at| values[at].minus(bases[at], bits).into());
    let (least, most) = differences.fold((i64::MAX, i64::MIN), |(least, most), it: i64| (least.min(it), most.max(it)));
    most.abs_diff(least)
}

#[inline(always)]
fn write_terms<W: Word>(transform: Transform, terms: &[W], output: &mut Output) -> Method {
    let (least, shift, width) = write_scale(terms, &mut output.parameters);
    let method = Method { transform, width };
    for (section, shift) in output.sections[method.sections()].iter_mut().zip((shift..).step_by(8)) {
        let known = section.len();
        section.resize(known + terms.len(), 0);
        for (byte, term) in section[known..].iter_mut().zip(terms) {
            *byte = term.byte_above(least, shift);
        }
    }
    method
}
