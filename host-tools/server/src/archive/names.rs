//! Where things lie in the archive. A name that a client chose is used as it is only when it is plainly harmless.

use stallscope_protocol::FILE_EXTENSION;
use stallscope_protocol::control::{HISTORY_DIRECTORY, INCIDENT_DIRECTORY};
use stallscope_protocol::uplink::{FileId, FileKind};

use crate::time::Time;

const PLAIN_CHARS: usize = 64;

/// A SHA-256 of the parts, in `digits` hex digits.
pub fn digest(parts: &[&[u8]], digits: usize) -> String {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    context.finish().as_ref().iter().take(digits / 2).map(|byte| format!("{byte:02x}")).collect()
}

pub fn host_directory(host: &str) -> String {
    let is_plain = |(at, c): (usize, char)| c.is_ascii_alphanumeric() || (at > 0 && matches!(c, '-' | '.' | '_'));
    let readable = host.chars().take(PLAIN_CHARS).enumerate().map(|place| if is_plain(place) { place.1 } else { '_' });
    match readable.collect::<String>() {
        plain if plain == host => plain,
        readable => format!("{readable}+{}", digest(&[host.as_bytes()], 16)),
    }
}

pub fn kind_directory(kind: FileKind) -> &'static str {
    match kind {
        FileKind::Incident => INCIDENT_DIRECTORY,
        FileKind::History => HISTORY_DIRECTORY,
    }
}

/// These sort oldest first.
pub fn file_name(file: &FileId) -> String {
    format!("{}-{:08}-{}.{FILE_EXTENSION}", Time::from_nanos(file.opened_ns).compact(), file.number, file.stream)
}

/// The same on every analyzer.
pub fn incident_id(host: &str, file_name: &str) -> String {
    digest(&[host.as_bytes(), file_name.as_bytes()], 16)
}
