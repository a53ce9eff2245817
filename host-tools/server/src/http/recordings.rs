//! Recordings to download, and the part of a history that a page shows.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::Deserialize;
use stallscope_protocol::frame::{self, NO_DEVICE};
use stallscope_protocol::record::Record;
use stallscope_protocol::uplink::{FileKind, frame_bytes};
use stallscope_protocol::{FILE_EXTENSION, user_input};

use super::{App, Parameters, Problem, api};
use crate::archive::StoredFile;
use crate::core::Core;
use crate::verdict;

const READ_BYTES: u64 = 256 << 10;
/// How much a page looks through for a device, and how many of its frames it takes.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const MAX_SHOWN_FRAMES: usize = 400;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    host: String,
    /// Counted back from the host's newest file.
    #[serde(default = "ten_minutes", deserialize_with = "user_input::duration")]
    last: Duration,
}

fn ten_minutes() -> Duration {
    Duration::from_secs(600)
}

pub async fn incident(app: App, Path(id): Path<String>) -> Result<Response, Problem> {
    app.answer(move |core| {
        let incident = api::find(core, &id)?;
        Ok(download(&incident.id, vec![core.archive.path(&incident.host, FileKind::Incident, &incident.file)]))
    })
    .await
}

/// Whole files, one after another, which is a recording too.
pub async fn history(app: App, Parameters(Span { host, last }): Parameters<Span>) -> Result<Response, Problem> {
    app.answer(move |core| {
        let files = core.archive.list_host(&host, FileKind::History);
        let newest = files
            .iter()
            .map(|file| file.modified)
            .max()
            .ok_or_else(|| Problem::missing("that host has no history here"))?;
        let recent = files.into_iter().filter(|file| newest.since(file.modified) <= last);
        Ok(download("history", recent.map(|file| file.path).collect()))
    })
    .await
}

fn download(name: &str, paths: Vec<PathBuf>) -> Response {
    // Retention may remove a file before its turn, and a file may grow while it is sent.
    let open = |path: PathBuf| File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))).ok();
    let (mut files, mut current) = (paths.into_iter().filter_map(open).map(|(length, file)| file.take(length)), None);
    let chunks = std::iter::from_fn(move || {
        loop {
            let (mut file, mut chunk) = (current.take().or_else(|| files.next())?, Vec::new());
            match file.by_ref().take(READ_BYTES).read_to_end(&mut chunk) {
                Ok(0) => {}
                read => {
                    current = Some(file);
                    return Some(read.map(|_| chunk));
                }
            }
        }
    });
    let body = stream::unfold(chunks, async |mut chunks| {
        tokio::task::spawn_blocking(move || Some((chunks.next()?, chunks))).await.ok()?
    });
    let disposition = format!("attachment; filename=\"{name}.{FILE_EXTENSION}\"");
    let headers =
        [(header::CONTENT_TYPE, "application/octet-stream".to_owned()), (header::CONTENT_DISPOSITION, disposition)];
    (headers, Body::from_stream(body)).into_response()
}

/// The last `span` that a device recorded, with its description and the marks about its host, as recordings, oldest first.
pub fn recent_history(core: &Core, host: &str, device: &str, span: Duration) -> io::Result<Vec<Vec<u8>>> {
    let (mut recordings, mut searched, mut shown, mut newest_ns) = (Vec::new(), 0, 0, None);
    for StoredFile { path, bytes, .. } in core.archive.list_host(host, FileKind::History).into_iter().rev() {
        searched += bytes;
        if searched > MAX_SEARCHED_BYTES && !recordings.is_empty() || searched > MAX_SEARCHED_BYTES * 2 {
            break;
        }
        let file = match verdict::read_bounded(&path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::FileTooLarge) => continue,
            file => file?,
        };
        let frames: Vec<_> = frame::frames(&file).flatten().collect();
        let (descriptions, rest): (Vec<&frame::Frame>, Vec<_>) =
            frames.iter().partition(|frame| frame.header.holds(Record::DESCRIPTION_KIND));
        let descriptions: Vec<_> =
            descriptions.into_iter().filter(|frame| describes(frame_bytes(&file, frame), device)).collect();
        let is_ours = |frame: &&frame::Frame| {
            descriptions.iter().any(|known| known.header.description_hash == frame.header.description_hash)
        };
        newest_ns = newest_ns.or(rest.iter().copied().filter(is_ours).map(|frame| frame.header.wall_ns).next_back());
        let Some(from_ns) = newest_ns.map(|newest: u64| newest.saturating_sub(span.as_nanos() as u64)) else {
            continue;
        };
        let wanted = rest
            .iter()
            .copied()
            .filter(|frame| (is_ours(frame) || frame.header.device == NO_DEVICE) && frame.header.wall_ns >= from_ns);
        let wanted: Vec<_> = wanted.rev().take(MAX_SHOWN_FRAMES - shown).collect();
        shown += wanted.len();
        recordings.push(
            descriptions
                .iter()
                .chain(wanted.iter().rev())
                .flat_map(|frame| frame_bytes(&file, frame))
                .copied()
                .collect(),
        );
        if shown == MAX_SHOWN_FRAMES || rest.first().is_some_and(|first| first.header.wall_ns < from_ns) {
            break;
        }
    }
    recordings.reverse();
    Ok(recordings)
}

fn describes(frame: &[u8], device: &str) -> bool {
    let mut reader = stallscope_protocol::reader::Reader::default();
    reader
        .read(frame)
        .flatten()
        .any(|contents| contents.description.is_some_and(|description| description.name == device))
}
