//! A configuration as people save it means the same as a clean one, or the message names the cause.

use stallscope_agent::Config;

use crate::rigs::Scratch;

const CLEAN: &str = r#"# The rig in the café.
profile = "full"
stall_after = "10s"

[storage]
history_size = "2GiB"
lead_up = "500ms"

[[window]]
name = "fpga0"
path = "/dev/uio0"
offset = 0x1000
rate_hz = 50
registers = [
  { name = "submitted", offset = 0x40, kind = "counter", bits = 16 },
  { name = "completed", offset = 0x44, kind = "counter" },
]
queues = [{ name = "dma", produced = "submitted", consumed = "completed" }]
"#;

/// Every setting, without the places in the file that names keep for their messages.
fn meaning(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let scratch = Scratch::new();
    let config = Config::load(&scratch.write("agent.toml", bytes)).map_err(|error| error.to_string())?;
    Ok(format!("{config:#?}").lines().filter(|line| !line.contains("span: ")).collect())
}

fn with(from: &str, to: &str) -> String {
    assert!(CLEAN.contains(from), "{from}");
    CLEAN.replace(from, to)
}

#[test]
fn every_spelling_and_every_way_of_saving_means_the_same() {
    let spellings: [(&str, &[&str]); 7] = [
        (
            "\"10s\"",
            &["\"10 s\"", "10", "10.0", "\"10\"", "'10s'", "\"10 sec\"", "\"10 Seconds\"", "\"10S\"", "\" 10s \""],
        ),
        ("\"500ms\"", &["\"500 ms\"", "0.5", "\"0.5s\"", "\"0.5\"", "\"500\u{a0}ms\"", "\"500000µs\""]),
        ("\"2GiB\"", &["\"2 GiB\"", "\"2g\"", "\"2048 MiB\"", "2147483648", "2_147_483_648"]),
        ("0x40", &["64", "\"0x40\"", "\"0X40\"", "\"64\"", "\"0x0000_0040\"", "0b100_0000"]),
        ("0x1000", &["\"0x1000\"", "4096", "4_096"]),
        ("= 50", &["= 50.0", "= \"50\"", "=50\t# hertz"]),
        ("= 16", &["= \"16\"", "= 0x10"]),
    ];
    let clean = meaning(CLEAN).unwrap();
    assert_ne!(meaning(with("0x40", "0x48")).unwrap(), clean);
    for text in spellings.iter().flat_map(|(from, all)| all.iter().map(|to| with(from, to))) {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let untidy = text.replace('\n', " \t\n\n\t");
        for saved in [&text, &windows, &untidy, text.trim_end()] {
            assert_eq!(meaning(saved).as_ref(), Ok(&clean), "{saved}");
        }
    }
}

#[test]
fn what_cannot_be_read_or_is_ambiguous_is_named_with_its_line() {
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = CLEAN.chars().map(|character| character as u8).collect();
    let text = |from, to| with(from, to).into_bytes();
    let cases = [
        (utf16, 1, "save the file as UTF-8"),
        (latin1, 1, "save the file as UTF-8"),
        (text("\n", "\r"), 1, "line endings"),
        (text("\"10s\"", "10s"), 3, "quoted"),
        (text("\"10s\"", "10 s"), 3, "quoted"),
        (text("\"10s\"", "“10s”"), 3, "curly quotes"),
        (text("stall_after =", "stall_after\u{a0}="), 3, "no-break space"),
        (text("\"10s\"", "\"1,5s\""), 3, "write it like \"10s\""),
        (text("\"10s\"", "\"5M\""), 3, "minutes or months"),
        (text("stall_after", "stall-after"), 3, "did you mean `stall_after`"),
        (text("\"2GiB\"", "\"2,048 MiB\""), 6, "write it like \"1GiB\""),
        (text("0x40", "\"0040\""), 15, "decimal or hexadecimal"),
        (text("0x40", "\"40h\""), 15, "write it like 64 or 0x40"),
    ];
    let wrong: Vec<_> = cases
        .into_iter()
        .map(|(bytes, line, cause)| (meaning(bytes).err().unwrap_or_default(), line, cause))
        .filter(|(error, line, cause)| !error.contains(&format!("agent.toml: line {line},")) || !error.contains(cause))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
