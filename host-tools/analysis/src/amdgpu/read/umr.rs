//! umr's wave listings: columns, the two `-O bits` styles, and the lines that Mesa makes of them.

use std::sync::LazyLock;

use super::listing::{Bank, Listing};
use crate::amdgpu::scan::{Phrase, Phrases, Scanner};

#[derive(Clone, Copy)]
enum Item {
    Header,
    Row,
    Place,
    MesaWave,
    /// A register in the first part of a wave, or a field of one in the second.
    Value,
    /// A register above its fields.
    Heading,
    BankTitle(Bank),
    Scalars(Option<Bank>),
    Vector,
    Code,
    NoWaves,
    Decoration,
}

static PHRASES: LazyLock<Phrases<Item>> = LazyLock::new(|| Phrases::new(ITEMS));
static WORD: LazyLock<Phrases<()>> = LazyLock::new(|| Phrases::new(&[("%i", ())]));

const ITEMS: &[(&str, Item)] = &[
    ("SE %i %i SIMD WAVE#", Item::Header),
    ("%n %n %n %n %n", Item::Row),
    ("SE%n SH%n CU%n SIMD%n WAVE%n EXEC=%x INST=%8 %8 PC=%x", Item::MesaWave),
    ("se%n.%i.%i.simd%n.wave%n", Item::Place),
    ("SGPRS[%n..%n] = {", Item::Scalars(Some(Bank::Scalar))),
    ("TTMP[%n..%n] = {", Item::Scalars(Some(Bank::Trap))),
    ("TBA/TMA[%n..%n] = {", Item::Scalars(Some(Bank::TrapAddresses))),
    ("SGPRS:", Item::BankTitle(Bank::Scalar)),
    ("TTMP:", Item::BankTitle(Bank::Trap)),
    ("TBA/TMA:", Item::BankTitle(Bank::TrapAddresses)),
    ("[ %n.. %n] = {", Item::Scalars(None)),
    ("[ %n] = {", Item::Vector),
    ("pgm[%x@%x + %x ] = %8", Item::Code),
    ("%i: %x |", Item::Value),
    ("%i: %8", Item::Value),
    ("%i[%8]:", Item::Heading),
    ("No active waves", Item::NoWaves),
    ("Main Registers:", Item::Decoration),
    ("Register Bits:", Item::Decoration),
    ("PGM_MEM", Item::Decoration),
    ("End of disassembly", Item::Decoration),
    ("t63", Item::Decoration),
    ("t31", Item::Decoration),
];

const REGISTERS: &str = "STATUS PC_HI PC_LO INST_DW0 INST_DW1 EXEC_HI EXEC_LO HW_ID HW_ID1 HW_ID2 GPR_ALLOC LDS_ALLOC \
                         TRAPSTS IB_STS IB_STS2 TBA_HI TBA_LO TMA_HI TMA_LO IB_DBG0 IB_DBG1 M0 MODE";
/// The columns of rows whose header was filtered out. Later versions add `MODE`.
const GCN_COLUMNS: &str = "STATUS PC_HI PC_LO INST_DW0 INST_DW1 EXEC_HI EXEC_LO HW_ID GPR_ALLOC LDS_ALLOC TRAPSTS IB_STS \
                           TBA_HI TBA_LO TMA_HI TMA_LO IB_DBG0 M0 MODE";
const RDNA_COLUMNS: &str = "STATUS PC_HI PC_LO INST_DW0 EXEC_HI EXEC_LO HW_ID1 HW_ID2 GPR_ALLOC LDS_ALLOC TRAPSTS IB_STS \
                            IB_STS2 IB_DBG1 M0 MODE";
const MAX_COLUMNS: usize = 40;
const VALID: u32 = 1 << 16;

/// The names of the two middle steps of a place, and of the registers.
#[derive(Clone)]
struct Columns {
    array: String,
    unit: String,
    registers: Vec<String>,
}

struct Reader<'a, 'b> {
    scanner: Scanner<'a, Item>,
    listing: &'b mut Listing,
    columns: Option<Columns>,
    bank: Bank,
    /// Whether the listing's last wave is still being described.
    is_open: bool,
    /// Each register that the open wave has named, and whether as a heading. One named again starts the next wave.
    named: Vec<(String, bool)>,
}

pub(super) fn read(text: &str, listing: &mut Listing) {
    let scanner = Scanner::new(text, &PHRASES);
    let mut reader = Reader { scanner, listing, columns: None, bank: Bank::Scalar, is_open: false, named: Vec::new() };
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
            Item::Header => self.header(phrase),
            Item::Row => self.row(numbers)?,
            Item::Place => self.open(phrase.whole.to_lowercase().replace('.', "/")),
            Item::MesaWave => {
                let [se, sh, cu, simd, wave, exec, first, second, pc, _] = *numbers;
                self.open(format!("se{se}/sh{sh}/cu{cu}/simd{simd}/wave{wave}"));
                let wave = self.listing.wave()?;
                wave.set_pair("PC", pc);
                wave.set_pair("EXEC", exec);
                wave.set("INST_DW0", first);
                wave.set("INST_DW1", second);
            }
            Item::Value | Item::Heading => self.register(phrase, matches!(item, Item::Heading))?,
            Item::BankTitle(bank) => self.bank = bank,
            Item::Scalars(bank) => {
                let words = self.scanner.take_words(numbers[1].checked_sub(numbers[0])? as usize + 1);
                self.listing.wave().filter(|_| self.is_open)?.add_words(bank.unwrap_or(self.bank), numbers[0], &words);
            }
            Item::Vector => {
                let lanes = self.scanner.take_words(64);
                self.listing.wave().filter(|_| self.is_open)?.add_words(Bank::Vector, numbers[0], &lanes);
            }
            Item::Code => {
                // umr puts the hub above the VMID's eight bits.
                let vmid = texts[0].parse().unwrap_or(numbers[0]) & 0xff;
                self.listing.add_code(vmid, numbers[1].checked_add(numbers[2])?, numbers[3] as u32);
            }
            Item::NoWaves => self.listing.remark("umr found no active wave"),
            Item::Decoration => self.is_open.then_some(())?,
        }
        Some(())
    }

    fn open(&mut self, place: String) {
        self.listing.open_wave(place);
        (self.is_open, self.bank) = (true, Bank::Scalar);
        self.named.clear();
    }

    fn header(&mut self, phrase: &Phrase) {
        let mut registers = Vec::new();
        while registers.len() < MAX_COLUMNS {
            let is_same_line = !self.scanner.rest().trim_start_matches([' ', '\t']).starts_with('\n');
            let word = self.scanner.rest().split_ascii_whitespace().next().unwrap_or_default();
            let is_name = word.starts_with(|c: char| c.is_ascii_uppercase()) && !word.contains(char::is_lowercase);
            let Some(name) = known_register(word).or((is_name && is_same_line).then_some(word)) else { break };
            registers.push(name.to_owned());
            self.scanner.take_phrase(&WORD);
        }
        self.listing.has_umr_header = true;
        self.columns =
            Some(Columns { array: phrase.texts[0].to_lowercase(), unit: phrase.texts[1].to_lowercase(), registers });
    }

    fn row(&mut self, numbers: &[u64; 10]) -> Option<()> {
        let header = self.columns.as_ref().filter(|columns| !columns.registers.is_empty());
        let values = self.scanner.take_words(header.map_or(MAX_COLUMNS, |columns| columns.registers.len()));
        let (is_listed, status) = (header.is_some(), *values.first()?);
        let Columns { array, unit, registers } = header.cloned().or_else(|| guess_columns(values.len(), status))?;
        let [se, sh, cu, simd, slot, ..] = *numbers;
        self.open(format!("se{se}/{array}{sh}/{unit}{cu}/simd{simd}/wave{slot}"));
        let wave = self.listing.wave()?;
        registers.iter().zip(&values).for_each(|(name, &value)| wave.set(name, value.into()));
        if is_listed && values.len() < registers.len() {
            let remark = format!("the row of {} is cut off after {} registers", wave.place, values.len());
            self.listing.remark(remark);
        }
        Some(())
    }

    fn register(&mut self, phrase: &Phrase, is_heading: bool) -> Option<()> {
        let (name, digits) = (phrase.texts[0], phrase.texts[1]);
        let has_bar = phrase.whole.ends_with('|');
        let name = match name.split_once("SQ_WAVE_") {
            Some((_, name)) => Some(name),
            None if is_heading => known_register(name),
            // Fields in capitals may share their register's name. The debug agent's registers have no bar.
            None if name.contains(char::is_lowercase)
                && (has_bar || !matches!(name, "m0" | "mode" | "status" | "trapsts")) =>
            {
                known_register(name)
            }
            None => None,
        };
        let Some(name) = name.filter(|_| digits.trim_start_matches("0x").len() == 8) else {
            return (self.is_open && has_bar).then_some(());
        };
        let key = (name.to_owned(), is_heading);
        if !self.is_open || self.named.contains(&key) {
            self.open(String::new());
        }
        self.named.push(key);
        self.listing.wave()?.set(name, phrase.numbers[1]);
        Some(())
    }
}

/// The register's name in the kernel's headers, from any of umr's spellings.
fn known_register(spelling: &str) -> Option<&'static str> {
    if spelling.len() > 20 {
        return None;
    }
    let letters = spelling.to_ascii_uppercase().replace('_', "");
    let letters = if letters == "IBSTS1" { "IBSTS" } else { letters.trim_start_matches("WAVE") };
    REGISTERS.split(' ').find(|name| name.bytes().filter(|&byte| byte != b'_').eq(letters.bytes()))
}

fn guess_columns(count: usize, status: u32) -> Option<Columns> {
    let (array, unit, names) = match count {
        15 | 16 => ("sa", "wgp", RDNA_COLUMNS),
        18 | 19 => ("sh", "cu", GCN_COLUMNS),
        _ => return None,
    };
    let registers = names.split(' ').map(str::to_owned).collect();
    (status & VALID != 0).then(|| Columns { array: array.to_owned(), unit: unit.to_owned(), registers })
}
