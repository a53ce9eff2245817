mod host;
mod manifest;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use stallscope_analysis::redact;
use stallscope_protocol::{compaction, frame};
use stallscope_report::explanation;

use self::manifest::Manifest;
use super::UsageError;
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

pub fn run(args: Args) -> Result<()> {
    let is_piped = args.output.as_deref() == Some(Path::new("-"));
    if is_piped && args.json {
        bail!(UsageError("--json and -o - both want standard output".to_owned()));
    }
    let files: Vec<PathBuf> = match args.files.is_empty() {
        true => vec![recordings::newest_incident(&args.agent.directory())?],
        false => args.files.iter().map(|path| recordings::incident_or_files_at(path)).flatten_ok().try_collect()?,
    };
    let original = join(&files)?;
    let (recording, damaged) = valid_frames(&original, args.user_data)?;
    let facts = host::describe(&args.sysroot, &recordings::replay_of(archive::RECORDING, &recording), args.redact);
    let recording = if args.redact { redact::redact(&recording).context("cannot redact")? } else { recording };
    let replay = recordings::replay_of(archive::RECORDING, &recording);
    ensure!(!replay.timelines().is_empty(), "no device's records can be read");
    let verdict = stallscope_analysis::explain(&replay);
    let mut manifest = Manifest::new(&replay, &verdict, facts, damaged);
    manifest.count_contents(&original, &recording);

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
    if is_piped {
        let _ = manifest.write_text(&mut std::io::stderr());
        return Ok(());
    }
    io::print_as(args.json, &manifest, |out| manifest.write_text(out))
}

fn check_size(recording: &[u8]) -> Result<()> {
    ensure!(recording.len() as u64 <= io::MAX_INPUT_BYTES / 2, "that is too much for one bundle; name fewer files");
    Ok(())
}

fn join(files: &[PathBuf]) -> Result<Vec<u8>> {
    let mut joined = Vec::new();
    for file in files {
        joined.extend(io::import(file, None)?);
        check_size(&joined)?;
    }
    Ok(joined)
}

/// Also counts the damaged places. They are left out, since nothing can tell what they hold.
fn valid_frames(recording: &[u8], with_user_data: bool) -> Result<(Vec<u8>, usize)> {
    let (mut kept, mut damaged) = (Vec::new(), 0);
    for member in frame::frames(recording).flat_map(compaction::members) {
        match member {
            Ok(member) => kept.extend(member.encode(with_user_data)?.bytes),
            Err(_) => damaged += 1,
        }
        check_size(&kept)?;
    }
    Ok((kept, damaged))
}
