//! The waves that rocr-debug-agent prints. Version 1 prints one wave for all that share its PC.

use std::sync::LazyLock;

use stallscope_protocol::amdgpu::schema::snapshot;

use super::listing::{Bank, Listing};
use crate::amdgpu::scan::{Phrase, Phrases, Scanner};

#[derive(Clone, Copy)]
enum Item {
    Wave,
    WavesAtPc,
    Kernel,
    Stopped,
    Lane,
    Lanes(Bank),
    Register,
    LocalMemory,
    Function,
    Instruction,
    /// A line of `llvm-objdump`, whose addresses are offsets into the code object.
    Words,
    FaultyOffset,
    Decoration,
}

static PHRASES: LazyLock<Phrases<Item>> = LazyLock::new(|| Phrases::new(ITEMS));
static LANE: LazyLock<Phrases<()>> = LazyLock::new(|| Phrases::new(&[("[%n] %8", ())]));

const ITEMS: &[(&str, Item)] = &[
    ("wave_%d: pc=%x", Item::Wave),
    ("%d wavefront(s) found in %s @PC: %x", Item::WavesAtPc),
    ("kernel_code_entry=%x <%s>, kernargs", Item::Kernel),
    ("kernel_code_entry=%x <%s>) (", Item::Kernel),
    ("stopped, reason: %s)", Item::Stopped),
    ("Lane %x", Item::Lane),
    ("v%n: [0] %8", Item::Lanes(Bank::Vector)),
    ("a%n: [0] %8", Item::Lanes(Bank::Accumulator)),
    ("0x%x: %8", Item::LocalMemory),
    ("0x%x <+%d>:", Item::Instruction),
    ("0x%x <-%d>:", Item::Instruction),
    ("0x%x:", Item::Instruction),
    ("// %x:", Item::Words),
    ("Faulty PC offset: %x", Item::FaultyOffset),
    ("Disassembly for function %s):", Item::Function),
    ("Disassembly for function %w:", Item::Function),
    ("registers:", Item::Decoration),
    ("Local memory content:", Item::Decoration),
    ("End of disassembly", Item::Decoration),
    ("%i: %x", Item::Register),
];

const SYSTEM_REGISTERS: &str = "m0 status trapsts mode state_priv excp_flag_priv excp_flag_user trap_ctrl";
const SYSTEM_PAIRS: &str = "exec vcc xnack_mask flat_scratch";

struct Reader<'a, 'b> {
    scanner: Scanner<'a, Item>,
    listing: &'b mut Listing,
    /// The PC of the wave that is being described.
    pc: Option<u64>,
    lane: usize,
    /// Version 1's code, by offset, until the line that says which offset the PC is.
    words: Vec<(u64, u32)>,
}

pub(super) fn read(text: &str, listing: &mut Listing) {
    if !text.contains("pc=0x") && !text.contains("wavefront(s)") {
        return;
    }
    let mut reader = Reader { scanner: Scanner::new(text, &PHRASES), listing, pc: None, lane: 0, words: Vec::new() };
    while let Some((item, phrase)) = reader.scanner.next() {
        match reader.add(item, &phrase) {
            Some(()) => reader.listing.spans.push(phrase.span.start..reader.scanner.position()),
            None => reader.scanner.reject(&phrase),
        }
    }
}

impl Reader<'_, '_> {
    fn add(&mut self, item: Item, phrase: &Phrase) -> Option<()> {
        let Phrase { texts, numbers, .. } = phrase;
        match item {
            Item::Wave => self.open(format!("wave{}", numbers[0]), numbers[1])?,
            Item::WavesAtPc => {
                self.open(format!("wave{}", self.listing.waves.len()), numbers[2])?;
                self.listing.wave()?.set(snapshot::COPIES, numbers[0]);
            }
            _ if self.pc.is_none() => return None,
            Item::Kernel => self.listing.wave()?.function = texts[1].to_owned(),
            Item::Function => {
                let name = phrase.whole.trim_end_matches(':').split_once("function")?.1;
                self.listing.wave()?.function = name.trim().to_owned();
            }
            Item::Stopped => self.listing.wave()?.stop_reasons = texts[0].to_owned(),
            Item::Lane => self.lane = usize::try_from(numbers[0]).ok().filter(|&lane| lane < 64)?,
            Item::Lanes(bank) => {
                let rest = std::iter::from_fn(|| self.scanner.take_phrase(&LANE)).map(|lane| lane.numbers[1] as u32);
                let lanes: Vec<u32> = std::iter::once(numbers[1] as u32).chain(rest).take(64).collect();
                self.listing.wave()?.add_words(bank, numbers[0], &lanes);
            }
            Item::Register => self.register(texts[0], texts[1].trim_start_matches("0x").len(), numbers[1])?,
            Item::LocalMemory => {
                let words = [vec![numbers[1] as u32], self.scanner.take_words(7)].concat();
                self.listing.wave()?.add_words(Bank::Local, numbers[0] / 4, &words);
            }
            Item::Instruction => {
                let text = instruction_text(self.scanner.rest())?;
                self.listing.instructions.entry(numbers[0]).or_insert(text);
            }
            Item::Words => self.words.extend((numbers[0]..u64::MAX).step_by(4).zip(self.scanner.take_words(3))),
            Item::FaultyOffset => {
                let base = self.pc?.wrapping_sub(numbers[0]);
                self.words
                    .drain(..)
                    .for_each(|(offset, word)| self.listing.add_code(0, base.wrapping_add(offset), word));
            }
            Item::Decoration => {}
        }
        Some(())
    }

    fn open(&mut self, place: String, pc: u64) -> Option<()> {
        self.listing.open_wave(place);
        self.listing.wave()?.set_pair("PC", pc);
        (self.pc, self.lane) = (Some(pc), 0);
        Some(())
    }

    fn register(&mut self, name: &str, digits: usize, value: u64) -> Option<()> {
        let (wave, name) = (self.listing.wave()?, name.to_ascii_lowercase());
        let numbered = |prefix: &str| name.strip_prefix(prefix)?.parse::<u8>().ok().map(u64::from);
        let is_in = |names: &str| names.split(' ').any(|known| known == name);
        match digits {
            16 if is_in(SYSTEM_PAIRS) => wave.set_pair(&name.to_uppercase(), value),
            8 if is_in(SYSTEM_PAIRS) => wave.set(&format!("{}_LO", name.to_uppercase()), value),
            8 if is_in(SYSTEM_REGISTERS) => wave.set(&name.to_uppercase(), value),
            8 => match (numbered("s"), numbered("ttmp"), numbered("v")) {
                (Some(number), ..) => wave.add_words(Bank::Scalar, number, &[value as u32]),
                (_, Some(number), _) => wave.add_words(Bank::Trap, number, &[value as u32]),
                (.., number) => wave.add_lane(number?, self.lane, value as u32),
            },
            _ => return None,
        }
        Some(())
    }
}

/// An instruction ends with its line or, where the lines were joined, at the first word that cannot be an operand.
fn instruction_text(rest: &str) -> Option<String> {
    let line = rest.split_at_checked(200).map_or(rest, |(start, _)| start).lines().next()?;
    let words: Vec<&str> = line.split_ascii_whitespace().collect();
    let is_operand = |&(index, word): &(usize, &&str)| {
        let is_address = word.starts_with("0x") && (word.len() > 11 || word.ends_with(':'));
        let follows_comma = index < 2 || words[index - 1].ends_with(',');
        let is_line_number = !follows_comma && word.bytes().all(|byte| byte.is_ascii_digit());
        !is_address && !is_line_number && !word.starts_with(['#', '=', '/', '.', 'E'])
    };
    let count = words.iter().enumerate().take_while(is_operand).count();
    words.first().filter(|word| word.starts_with(|c: char| c.is_ascii_lowercase())).map(|_| words[..count].join(" "))
}
