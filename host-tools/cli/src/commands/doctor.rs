use std::fs::OpenOptions;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::{Value, json};
use stallscope_agent::doctor::{self, FirstContact, Report};
use stallscope_report::printable;

use super::UsageError;
use crate::io;

/// Say for each device what can be read, what cannot, why, and the fix
///
/// It keeps the agent's rules: a card with no workload is not opened, and one that was lost is left alone.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stallscope doctor\n  stallscope doctor --first-contact -o first-contact.jsonl")]
pub struct Args {
    #[command(flatten)]
    options: stallscope_agent::Options,
    /// Try, on a Tenstorrent card that is running a workload, what no simulator can settle
    #[arg(long)]
    first_contact: bool,
    /// The card to try, such as tt0 [default: the first with a workload]
    #[arg(long, requires = "first_contact")]
    card: Option<String>,
    /// The file to send back; it is added to before and after each step
    #[arg(
        short,
        long,
        value_name = "FILE",
        requires = "first_contact",
        default_value = "stallscope-first-contact.jsonl"
    )]
    output: PathBuf,
    /// Take every step without asking
    #[arg(long, requires = "first_contact")]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.first_contact {
        return first_contact(&args);
    }
    let report = doctor::examine(&args.options)?;
    io::print_as(args.json, &report, |out| write_report(out, &report))
}

fn write_report(out: &mut impl Write, report: &Report) -> std::io::Result<()> {
    match (report.agent, &report.agent_error) {
        (Some(pid), _) => {
            writeln!(out, "An agent is running (pid {pid}), and was asked about the devices that it watches.")?
        }
        (None, Some(error)) => writeln!(out, "This is what this user can read, because {}.", printable(error))?,
        (None, None) => writeln!(out, "No agent answers.")?,
    }
    if report.devices.is_empty() {
        writeln!(
            out,
            "No accelerator was found. Any other device can be recorded as a [[window]] in the configuration."
        )?;
    }
    for device in &report.devices {
        writeln!(out, "\n{} {}", printable(&device.name), printable(&device.arch))?;
        for check in &device.checks {
            let outcome = format!("{:?}", check.outcome).to_lowercase();
            writeln!(out, "  {outcome:8}{:16}{}", check.subject, printable(&check.detail))?;
            check.fix.iter().try_for_each(|fix| writeln!(out, "{:26}fix: {}", "", printable(fix)))?;
        }
    }
    Ok(())
}

fn first_contact(args: &Args) -> Result<()> {
    if !args.yes && !std::io::stdin().is_terminal() {
        bail!(UsageError("each step asks before it starts: run this in a terminal, or pass --yes".to_owned()));
    }
    let mut contact = FirstContact::new(&args.options)?;
    let card = choose_card(&mut contact, args.card.as_deref())?;
    io::warn(&format!("trying {card}. A step that goes wrong can hang the card or the host, so save your work first."));
    append(&args.output, &json!({ "stallscope": env!("CARGO_PKG_VERSION"), "card": card }))?;
    let mut results = Vec::new();
    for (number, step) in (1..).zip(FirstContact::STEPS) {
        io::warn(&format!("step {number} of {}: {}", FirstContact::STEPS.len(), step.announcement));
        let answer = if args.yes { String::new() } else { ask()? };
        let result = match answer.as_str() {
            "q" => break,
            "" => {
                // If the host dies in this step, this line says which it was.
                append(&args.output, &json!({ "step": step.name, "starting": true }))?;
                match contact.run(&card, step) {
                    Ok(found) => json!({ "step": step.name, "result": found }),
                    Err(error) => json!({ "step": step.name, "error": error }),
                }
            }
            _ => json!({ "step": step.name, "skipped": true }),
        };
        append(&args.output, &result)?;
        if !args.json {
            io::print_line(&result.to_string())?;
        }
        if let Some(error) = result["error"].as_str() {
            bail!("step {} failed, so no more are taken: {error}. Please send {}", step.name, args.output.display());
        }
        results.push(result);
    }
    io::warn(&format!("please send {}; it holds no workload data", args.output.display()));
    if args.json { io::print_json(&json!({ "card": card, "steps": results })) } else { Ok(()) }
}

fn choose_card(contact: &mut FirstContact, wanted: Option<&str>) -> Result<String> {
    let mut cards = contact.cards();
    cards.retain(|(name, _)| wanted.is_none_or(|wanted| wanted == name));
    let named = wanted.map(|name| format!(" named {name}")).unwrap_or_default();
    ensure!(!cards.is_empty(), "no Tenstorrent card{named} was found");
    let reasons = cards.iter().filter_map(|(name, why)| Some(format!("{name}: {}", why.as_ref()?))).join("; ");
    let free = cards.into_iter().find_map(|(name, why)| why.is_none().then_some(name));
    free.context(format!("{reasons}. Start a workload that runs for a few minutes, and `stallscope pause` any agent"))
}

/// The end of input is taken as quitting.
fn ask() -> Result<String> {
    io::warn("Enter takes the step, s skips it, q stops");
    Ok(std::io::stdin().lines().next().transpose()?.map_or("q".to_owned(), |line| line.trim().to_lowercase()))
}

fn append(path: &Path, line: &Value) -> Result<()> {
    let written = OpenOptions::new().create(true).append(true).open(path).and_then(|mut file| {
        writeln!(file, "{line}")?;
        file.sync_all()
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}
