//! A section as packets with their control flow, hardware loops, and the producers of each operand.

use std::collections::BTreeSet;

use stallscope_model::program::Registers;

use super::opcodes::Flag;
use super::packet::{self, Access, Instruction, Packet};
use super::registers::{self, GENERAL, PREDICATE};
use super::{Version, itinerary};
use crate::code_file::Section;

/// No latency of the tables is longer than this many packets.
pub const LONGEST_LATENCY: u32 = 8;
/// Bounds the search for one operand's producers.
const MAX_VISITS: usize = 128;
/// Bounds the search for all loops, for each packet of the section.
const LOOP_STEPS_A_PACKET: usize = 32;

/// A packet, and an instruction in it.
pub type InstructionIndex = (usize, usize);

#[derive(Clone, Debug)]
pub struct Dependency {
    pub producer: InstructionIndex,
    pub consumer: InstructionIndex,
    pub registers: Registers,
    /// In packets on the shortest path: 1 for neighbours, and 0 within a packet.
    pub distance: u32,
    /// In packets, when the tables give it.
    pub latency: Option<u32>,
    /// The packets in between.
    pub path: Vec<usize>,
}

impl Dependency {
    pub fn stall(&self) -> u32 {
        self.latency.map_or(0, |latency| latency.saturating_sub(self.distance))
    }
}

#[derive(Clone, Debug)]
pub struct HardwareLoop {
    pub level: usize,
    pub first: usize,
    pub last: usize,
    /// Compilers scatter a body, and may put its end before its start.
    pub body: BTreeSet<usize>,
}

/// How a packet is entered.
#[derive(Clone, Copy)]
struct Entry {
    from: usize,
    /// A called function, or a word that cannot be read, runs in between.
    through_call: bool,
}

/// A packet that the search for producers has reached.
struct Visit {
    packet: usize,
    distance: u32,
    has_crossed_call: bool,
    /// The visit that led here.
    successor: Option<usize>,
}

pub struct Flow<'a> {
    pub version: Version,
    pub section: &'a Section,
    pub packets: Vec<Packet>,
    pub loops: Vec<HardwareLoop>,
    /// The packets that end a loop whose setup is not in the code.
    pub loose_ends: Vec<usize>,
    entries: Vec<Vec<Entry>>,
}

impl<'a> Flow<'a> {
    /// Words of zero are padding, though they decode as two loads of r0.
    pub fn new(version: Version, section: &'a Section) -> Self {
        let packets: Vec<_> = packet::packets(version, section).filter(|packet| packet.words != [0]).collect();
        let entries = vec![Vec::new(); packets.len()];
        let mut flow = Self { version, section, packets, loops: Vec::new(), loose_ends: Vec::new(), entries };
        flow.link_branches();
        flow.link_loops();
        flow
    }

    /// The function that holds a packet, with its address.
    pub fn function(&self, packet: usize) -> Option<&'a (u64, String)> {
        let symbols = &self.section.symbols;
        symbols[..symbols.partition_point(|(address, _)| *address <= self.packets[packet].pc)].last()
    }

    fn packet_at(&self, target: u32) -> Option<usize> {
        let pc = self.section.address & !u64::from(u32::MAX) | u64::from(target);
        self.packets.binary_search_by_key(&pc, |packet| packet.pc).ok()
    }

    fn link_branches(&mut self) {
        for (from, packet) in self.packets.iter().enumerate() {
            let (mut falls_through, mut through_call) = (true, !packet.flaws.is_empty());
            let is_taken = |it: &&Instruction| it.opcode.changes_flow() && it.opcode.name != "J4_hintjumpr";
            for it in packet.instructions.iter().filter(is_taken) {
                if it.has(Flag::Call) {
                    through_call |= !it.has(Flag::Predicated);
                    continue;
                }
                falls_through &= it.has(Flag::Predicated);
                // A jump that the linker has yet to fill in leads to its own packet.
                if let Some(to) = it.target().and_then(|target| self.packet_at(target)).filter(|&to| to != from) {
                    self.entries[to].push(Entry { from, through_call: false });
                }
            }
            let is_next = self.packets.get(from + 1).is_some_and(|next| next.pc == packet.end());
            if falls_through && is_next {
                self.entries[from + 1].push(Entry { from, through_call });
            }
        }
    }

    /// A loop's end does not name its start. Its setup does, and the end is the first that control reaches from there.
    fn link_loops(&mut self) {
        let mut exits = vec![Vec::new(); self.packets.len()];
        for (to, entries) in self.entries.iter().enumerate() {
            entries.iter().for_each(|entry| exits[entry.from].push(to));
        }
        let mut budget = LOOP_STEPS_A_PACKET * self.packets.len();
        for level in 0..2 {
            let sets_up =
                |it: &&Instruction| it.writes().any(|write| registers::of_loop(level).overlaps(write.registers));
            let setup = |packet: usize| self.packets[packet].instructions.iter().find(sets_up);
            let is_end = |packet: usize| self.packets[packet].ends_loop[level];
            let starts: BTreeSet<_> =
                (0..self.packets.len()).filter_map(|at| self.packet_at(setup(at)?.target()?)).collect();
            let mut ends: BTreeSet<usize> = (0..self.packets.len()).filter(|&at| is_end(at)).collect();
            for first in starts {
                let onward = |at: usize| if is_end(at) || setup(at).is_some() { Vec::new() } else { exits[at].clone() };
                let ahead = reach(first, onward, &mut budget);
                for &last in ahead.iter().filter(|&&at| is_end(at)) {
                    let back = |at: usize| {
                        let sources = self.entries[at].iter().take(MAX_VISITS).map(|entry| entry.from);
                        sources.filter(|from| at != first && ahead.contains(from) && !is_end(*from)).collect()
                    };
                    ends.remove(&last);
                    self.loops.push(HardwareLoop { level, first, last, body: reach(last, back, &mut budget) });
                }
            }
            self.loose_ends.extend(ends);
        }
        for each in &self.loops {
            self.entries[each.first].push(Entry { from: each.last, through_call: false });
        }
        self.loops.sort_by_key(|each| (each.first, std::cmp::Reverse(each.level)));
    }

    /// What a packet reads, from producers at most `reach` packets before it.
    pub fn dependencies(&self, packet: usize, reach: u32) -> Vec<Dependency> {
        let mut found = Vec::new();
        for (index, it) in self.packets[packet].operations() {
            let consumer = (packet, index);
            let within = |producer, registers| Dependency {
                producer: (packet, producer),
                consumer,
                registers,
                distance: 0,
                latency: None,
                path: Vec::new(),
            };
            found.extend(it.new_value().map(|(registers, producer)| within(producer, registers)));
            for read in it.reads() {
                for register in registers::each(read.registers) {
                    let forwarded =
                        self.packets[packet].operations().filter(|(_, other)| forwards(other, it, register));
                    let before = found.len();
                    found.extend(forwarded.map(|(producer, _)| within(producer, register)));
                    if found.len() == before {
                        self.find_producers(consumer, Access { registers: register, ..read }, reach, &mut found);
                    }
                }
            }
        }
        found.retain(|dependency| dependency.distance > 0 || dependency.producer != dependency.consumer);
        merge(found)
    }

    /// Searches backwards, breadth first, so that each producer is found by its shortest path.
    fn find_producers(&self, consumer: InstructionIndex, read: Access, reach: u32, found: &mut Vec<Dependency>) {
        let register = read.registers;
        let survives_calls = register.file == GENERAL && matches!(register.first, 16..=27 | 29 | 30);
        let opcode = |(packet, index): InstructionIndex| self.packets[packet].instructions[index].opcode;
        let mut visits = vec![Visit { packet: consumer.0, distance: 0, has_crossed_call: false, successor: None }];
        for current in 0..MAX_VISITS {
            let Some(&Visit { packet, distance, has_crossed_call, successor }) = visits.get(current) else { break };
            let mut conditions = Vec::new();
            for (index, it) in self.packets[packet].operations().filter(|_| distance > 0) {
                for write in it.lasting_writes().filter(|write| write.registers.overlaps(register)) {
                    let ports = write.operand.zip(read.operand).filter(|_| !has_crossed_call);
                    let latency = ports.and_then(|(written, read)| {
                        itinerary::latency(self.version, (it.opcode, written), (opcode(consumer), read))
                    });
                    let between = std::iter::successors(successor, |&visit| visits[visit].successor);
                    let is_stalling = latency > Some(distance);
                    let path = between.take_while(|&at| is_stalling && at > 0).map(|at| visits[at].packet).collect();
                    let producer = (packet, index);
                    found.push(Dependency { producer, consumer, registers: register, distance, latency, path });
                    conditions.push(it.condition());
                }
            }
            let is_opposed = |&(predicate, sense): &(Registers, bool)| conditions.contains(&Some((predicate, !sense)));
            if distance == reach || conditions.iter().any(|condition| condition.as_ref().is_none_or(is_opposed)) {
                continue;
            }
            for entry in self.entries[packet].iter().take(MAX_VISITS).filter(|it| survives_calls || !it.through_call) {
                if visits.len() < MAX_VISITS && visits[1..].iter().all(|visit| visit.packet != entry.from) {
                    let has_crossed_call = has_crossed_call || entry.through_call;
                    let successor = Some(current);
                    visits.push(Visit { packet: entry.from, distance: distance + 1, has_crossed_call, successor });
                }
            }
        }
    }
}

fn reach(start: usize, neighbours: impl Fn(usize) -> Vec<usize>, budget: &mut usize) -> BTreeSet<usize> {
    let (mut reached, mut pending) = (BTreeSet::from([start]), vec![start]);
    while let Some(at) = pending.pop().filter(|_| *budget > 0) {
        *budget -= 1;
        pending.extend(neighbours(at).into_iter().filter(|&next| reached.insert(next)));
    }
    reached
}

/// Whether `consumer` sees what `producer`, in the same packet, writes to `register`. Other reads see the old value.
fn forwards(producer: &Instruction, consumer: &Instruction, register: Registers) -> bool {
    let is_new_predicate = register.file == PREDICATE && consumer.has(Flag::PredicatedNew);
    let is_early = |write: &Access| (producer.has(Flag::Cur) || producer.has(Flag::Tmp)) && write.operand == Some(0);
    let is_other = !std::ptr::eq(producer, consumer);
    let mut writes = producer.writes().filter(|write| write.registers.overlaps(register));
    writes.any(|write| is_new_predicate || (is_other && is_early(&write)))
}

/// One dependency for each pair of instructions and run of registers, with the longest latency among its parts.
fn merge(mut found: Vec<Dependency>) -> Vec<Dependency> {
    found.sort_by_key(|each| (each.consumer, each.producer, each.registers));
    found.dedup_by(|next, kept| {
        let (run, register) = (kept.registers, next.registers);
        let is_other_half =
            register.file == run.file && register.first == run.first + run.count && register.first % 2 == 1;
        let is_same = (next.consumer, next.producer) == (kept.consumer, kept.producer)
            && (run.overlaps(register) || is_other_half);
        if is_same {
            if next.stall() > kept.stall() {
                std::mem::swap(kept, next);
            }
            kept.registers = Registers { count: run.count + u16::from(is_other_half), ..run };
        }
        is_same
    });
    found
}
