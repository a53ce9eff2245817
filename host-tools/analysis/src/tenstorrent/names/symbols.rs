//! Functions and lines from an ELF file's DWARF, inlined frames included.

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use stallscope_model::device::Frame;

/// Loading a kernel rewrites the few words that hold an address.
const MATCHING_SHARE: f64 = 0.8;
const MAX_FRAMES: usize = 64;

pub struct Symbols<'a> {
    file: object::File<'a>,
    lines: Option<addr2line::Context<EndianSlice<'a, LittleEndian>>>,
    /// Where the code is linked.
    pub text_address: u64,
    text: &'a [u8],
}

impl<'a> Symbols<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let text = file.sections().find(|section| section.kind() == SectionKind::Text && section.size() > 0)?;
        let section =
            |name: &str| file.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
        let dwarf = Dwarf::load(|id| Ok::<_, ()>(EndianSlice::new(section(id.name()), LittleEndian))).ok()?;
        let lines = addr2line::Context::from_dwarf(dwarf).ok();
        Some(Self { lines, text_address: text.address(), text: text.data().ok()?, file })
    }

    /// Whether `code`, linked at `address`, is this file's. Names from another build would be confidently wrong.
    pub fn matches(&self, address: u64, code: &[u8]) -> bool {
        let own = |index: usize| {
            let offset = (address.checked_add(4 * index as u64)?).checked_sub(self.text_address)?;
            self.text.get(usize::try_from(offset).ok()?..)?.get(..4)
        };
        let pairs = || code.chunks_exact(4).enumerate().filter_map(|(index, word)| Some(own(index)? == word));
        pairs().count() > 0 && pairs().filter(|&same| same).count() as f64 >= MATCHING_SHARE * pairs().count() as f64
    }

    /// The innermost first.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let mut found = self.lines.as_ref().and_then(|lines| lines.find_frames(address).skip_all_loads().ok());
        let mut frames = Vec::new();
        for frame in std::iter::from_fn(|| found.as_mut()?.next().ok()?).take(MAX_FRAMES) {
            let function = frame.function.and_then(|function| Some(function.demangle().ok()?.into_owned()));
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(str::to_owned), at.line));
            frames.push(Frame { function: function.or_else(|| self.symbol(address)), file, line });
        }
        if frames.is_empty() {
            frames.extend(self.symbol(address).map(|name| Frame { function: Some(name), ..Frame::default() }));
        }
        frames
    }

    fn symbol(&self, address: u64) -> Option<String> {
        let mut symbols = self.file.symbols();
        let symbol = symbols
            .find(|symbol| address.checked_sub(symbol.address()).is_some_and(|offset| offset < symbol.size()))?;
        Some(addr2line::demangle_auto(symbol.name().ok()?.into(), None).into_owned())
    }
}
