//! A bundle's file: a gzipped tar that opens with its manifest and ends with its recording.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

const FOLDER: &str = "stallscope-bundle";
pub const MANIFEST: &str = "manifest.json";
pub const RECORDING: &str = "recording.stall";
/// How much of a file's start tells whether it is a bundle.
pub const START_BYTES: u64 = 4096;
const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];
/// A recording is compressed already, so an archive that grows more than this is not one of ours.
const MAX_GROWTH: u64 = 200;
const SLACK_BYTES: u64 = 32 << 20;

/// The members carry no owner, since that is a name too.
pub fn pack(out: impl Write, members: &[(&str, &[u8])], modified: u64) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::default()));
    for (name, bytes) in members {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o640);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(modified);
        archive.append_data(&mut header, format!("{FOLDER}/{name}"), *bytes)?;
    }
    archive.into_inner()?.finish().map(drop)
}

/// A browser may have taken the compression off.
fn plain(bytes: &[u8]) -> Box<dyn Read + '_> {
    if bytes.starts_with(&GZIP_MAGIC) { Box::new(GzDecoder::new(bytes)) } else { Box::new(bytes) }
}

pub fn is_bundle(start: &[u8]) -> bool {
    let mut name = [0; FOLDER.len() + 1];
    plain(start).read_exact(&mut name).is_ok() && name.strip_suffix(b"/") == Some(FOLDER.as_bytes())
}

/// The recording, and whether the archive is whole. One that is cut off or damaged gives what lies before that.
pub fn unpack(bytes: &[u8], max_bytes: u64) -> Result<(Vec<u8>, bool)> {
    let limit = (SLACK_BYTES + MAX_GROWTH * bytes.len() as u64).min(max_bytes);
    let mut archive = tar::Archive::new(plain(bytes).take(limit));
    let is_recording = |entry: &tar::Entry<_>| entry.path().is_ok_and(|path| path.ends_with(RECORDING));
    let entry = archive.entries()?.raw(true).map_while(Result::ok).find(is_recording);
    let mut entry = entry.context("the bundle is cut off or damaged before its recording")?;
    let mut recording = Vec::new();
    let is_whole = entry.read_to_end(&mut recording).is_ok() && recording.len() as u64 == entry.size();
    ensure!(!recording.is_empty(), "the bundle's recording is empty, cut off or damaged");
    Ok((recording, is_whole))
}
