//! The firmware's last words. They have no fixed grammar, so this only picks out what is plainly there.

use std::sync::LazyLock;

use regex::Regex;

use crate::dump::pattern;

/// Words of a DSP that was taken down, or whose memory still holds the text that it wrote at its start.
const SECOND_HAND: [&str; 5] = ["SFR Init", "err fatal notification", "crash initiated by", "(unknown,", "force stop"];
const MAX_HEADLINE_CHARACTERS: usize = 200;

static PC: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|[^A-Za-z])PC *[=:] *(?:0[xX])?([0-9a-fA-F]{4,8})(?:[^0-9a-zA-Z]|$)"));
/// `EX` for an exception or `EF` for a fatal error, the process, its address space, and for an exception the thread.
static PROCESS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|:)E([XF]):([^:]{1,64}):(?:0x)?[0-9a-fA-F]+:([^:]{1,64}):"));
static BANNER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:QC )?Image (?:Version|Variant) *: *[^ ]+"));
/// A source line, or a number that may differ from one crash to the next.
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(\.(?:c|cc|cpp|h):[0-9]+)|(?-u:\b)(?:0x[0-9a-fA-F]+|[a-f]*[0-9][0-9a-f]*)(?-u:\b)"));

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reason(String);

impl Reason {
    pub fn new(text: &str) -> Self {
        Self(text.replace("\\x0a", " ").split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// False when it gives no cause of the DSP's own.
    pub fn is_first_hand(&self) -> bool {
        !self.is_empty() && !SECOND_HAND.iter().any(|words| self.0.contains(words))
    }

    /// Without the version banner and the register dump that some firmware adds.
    pub fn headline(&self) -> String {
        let text = BANNER.replace_all(&self.0, "");
        let end = [" Thread ID", " Register:"].iter().filter_map(|words| text.find(words)).min();
        text[..end.unwrap_or(text.len())].trim().chars().take(MAX_HEADLINE_CHARACTERS).collect()
    }

    pub fn pc(&self) -> Option<u64> {
        u64::from_str_radix(&PC.captures(&self.0)?[1], 16).ok()
    }

    /// The same for the same fault.
    pub fn signature(&self) -> String {
        NUMBER.replace_all(&self.headline(), "$1").into_owned()
    }

    /// Where on the DSP it happened.
    pub fn place(&self) -> Option<String> {
        let pc = self.pc().map(|pc| format!(", at PC {pc:#x}"));
        let Some(found) = PROCESS.captures(&self.0) else { return pc.map(|pc| format!("the firmware stopped{pc}")) };
        let what = match &found[1] {
            "X" => format!("an exception in process {}, thread {}", &found[2], &found[3]),
            _ => format!("process {} gave up", &found[2]),
        };
        Some(what + &pc.unwrap_or_default())
    }

    pub fn advice(&self, is_watchdog: bool) -> &'static str {
        if self.pc().is_some() {
            "Look the PC up in the firmware, or in the library that the process had loaded."
        } else if self.0.contains("stalled initialization") {
            "The firmware waited for a service of the host as it started: check pd-mapper, rmtfs and tqftpserv."
        } else if self.is_first_hand() {
            "The text is the firmware's own: give it, with the firmware's version, to whoever built that."
        } else if is_watchdog {
            "The firmware stopped answering and left no cause. Look at its last work, and at its clocks and power."
        } else {
            "The firmware left no cause of its own. Look at what the host logged just before."
        }
    }
}
