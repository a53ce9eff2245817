mod host;
mod manifest;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use stallscope_analysis::{Replay, import, redact};
use stallscope_protocol::control::INCIDENT_DIRECTORY;
use stallscope_protocol::{frame, user_data};
use stallscope_report::explanation;

use self::manifest::Manifest;
use super::{Outcome, UsageError};
use crate::agent_link::AgentLink;
use crate::{archive, io, recordings};

/// Pack an incident into one file for a ticket, and list what it holds
///
/// The file is a gzipped tar of the recording, its verdict, and the versions and topology of its devices. Every command
/// that reads a recording reads a bundle too. Vector registers and core dumps are left out unless asked for.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope bundle                        the agent's newest incident
  stallscope bundle hang.stall --redact -o ticket.tar.gz
  stallscope bundle --list                 what would leave the host")]
pub struct Args {
    /// Recordings, dumps or logs; - is standard input [default: the newest incident]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The file to write; - is standard output [default: stallscope-FINGERPRINT.tar.gz]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Remove names, paths, and register contents that may be user data
    #[arg(long)]
    redact: bool,
    /// Keep the vector registers and core dumps, which may hold tensors
    #[arg(long, conflicts_with = "redact")]
    user_data: bool,
    /// Only list what it would hold
    #[arg(long, conflicts_with = "output")]
    list: bool,
    #[command(flatten)]
    agent: AgentLink,
    /// A prefix for the /etc, /sys and /proc that describe the host
    #[arg(long, value_name = "DIR", default_value = "/")]
    sysroot: PathBuf,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let is_piped = args.output.as_deref() == Some(Path::new("-"));
    if is_piped && args.json {
        return Err(UsageError("--json and -o - both want standard output".to_owned()).into());
    }
    let files = inputs(&args)?;
    let original = join(&files)?;
    let (recording, damaged) = sound_frames(&original, args.user_data)?;
    let facts = host::describe(&args.sysroot, &replay_of(&recording), args.redact);
    let recording = if args.redact { redact::redact(&recording).context("cannot redact")? } else { recording };
    let replay = replay_of(&recording);
    ensure!(!replay.timelines().is_empty(), "no device's records can be read");
    let verdict = stallscope_analysis::explain(&replay);
    let mut manifest = Manifest::new(&replay, &verdict, facts, damaged);
    manifest.take_stock(&original, &recording);

    if !args.list {
        let output = args.output.unwrap_or_else(|| format!("stallscope-{}.tar.gz", verdict.fingerprint).into());
        io::check_distinct(&output, &files)?;
        let mut text = Vec::new();
        explanation::write_text(&mut text, &verdict, true)?;
        let (listing, json) = (serde_json::to_vec_pretty(&manifest)?, serde_json::to_vec_pretty(&verdict)?);
        let members: [(_, &[u8]); 4] = [
            (archive::MANIFEST, &listing),
            ("explain.txt", &text),
            ("explain.json", &json),
            (archive::RECORDING, &recording),
        ];
        let mut packed = Vec::new();
        archive::pack(&mut packed, &members, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())?;
        io::write_output(&output, |out| Ok(out.write_all(&packed)?))?;
        (manifest.path, manifest.bytes) = (Some(output.to_string_lossy().into_owned()), Some(packed.len()));
    }
    match args.json {
        true => io::print_json(&manifest)?,
        false if is_piped => drop(manifest.write_text(&mut std::io::stderr())),
        false => io::print(|out| manifest.write_text(out))?,
    }
    Ok(Outcome::Done)
}

fn inputs(args: &Args) -> Result<Vec<PathBuf>> {
    if args.files.is_empty() {
        return Ok(vec![recordings::newest_incident(&args.agent.directory())?]);
    }
    let mut files = Vec::new();
    for path in &args.files {
        match path.join(INCIDENT_DIRECTORY).is_dir() {
            true => files.push(recordings::newest_incident(path)?),
            false => files.extend(recordings::files_at(path)?),
        }
    }
    Ok(files)
}

fn join(files: &[PathBuf]) -> Result<Vec<u8>> {
    let mut joined = Vec::new();
    for file in files {
        let bytes = io::read_input(file)?;
        joined.extend_from_slice(&import::as_recording(&bytes, None).with_context(|| file.display().to_string())?);
        ensure!(joined.len() as u64 <= io::MAX_INPUT_BYTES / 2, "that is too much for one bundle; name fewer files");
    }
    Ok(joined)
}

/// Also counts the damaged places. They are left out, since nothing can tell what they hold.
fn sound_frames(recording: &[u8], with_user_data: bool) -> Result<(Vec<u8>, usize)> {
    let (mut kept, mut damaged) = (Vec::new(), 0);
    for frame in frame::frames(recording) {
        let Ok(frame) = frame else {
            damaged += 1;
            continue;
        };
        let end = frame.body.as_ptr_range().end.addr() - recording.as_ptr().addr();
        let replaced = if with_user_data { None } else { user_data::withhold(&frame)? };
        kept.extend_from_slice(replaced.as_deref().unwrap_or(&recording[frame.offset..end]));
    }
    Ok((kept, damaged))
}

fn replay_of(recording: &[u8]) -> Replay {
    let mut replay = Replay::default();
    replay.add(archive::RECORDING, recording);
    replay
}
