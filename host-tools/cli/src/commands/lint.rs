use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use stallscope_isa::amdgpu::{Checker, Decoder, Profile};
use stallscope_isa::hexagon;
use stallscope_isa::target::Target;
use stallscope_model::lint::Report;
use stallscope_report::code::write_lint;

use super::UsageError;
use super::disasm::CodeArgs;
use crate::io;

/// Raw code may have this many words of data, or an eighth.
const FEW_INVALID: usize = 8;

/// Find missing wait states and missing waits in AMD GPU code, and illegal packets and stalls in Hexagon code
///
/// Exits with status 3 when it finds something.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope lint kernel.hsaco
  stallscope lint --arch gfx900:xnack- --profile aco shader.bin
  stallscope lint --arch hexagonv73 kernel.o")]
pub struct Args {
    #[command(flatten)]
    code: CodeArgs,
    /// Whose reading of the rules: the default is LLVM's with H4 to H6, and common is what both compilers enforce
    #[arg(long, default_value = "default", ignore_case = true, value_parser = profiles())]
    profile: Profile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn profiles() -> impl TypedValueParser<Value = Profile> {
    PossibleValuesParser::new(Profile::ALL.map(Profile::name)).map(|name| {
        Profile::ALL.into_iter().find(|profile| profile.name().eq_ignore_ascii_case(&name)).unwrap_or_default()
    })
}

#[derive(Serialize)]
struct Json<'a> {
    arch: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<&'static str>,
    #[serde(flatten)]
    report: &'a Report,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (target, code) = args.code.load()?;
    let report = match target {
        Target::Amd(gpu) => Checker::new(Decoder::new(gpu)?, args.profile).lint(&code),
        Target::Hexagon(version) => hexagon::lint(version, &code),
        Target::Tensix(_) => bail!(UsageError(format!("lint has no rules for {target}; trace shows its waits"))),
    };
    // An all-clear on what is no code would be worse than none.
    if code.elf.is_none() && report.invalid > FEW_INVALID.max(report.instructions / 8) {
        let (invalid, all) = (report.invalid, report.instructions);
        bail!(
            "{invalid} of {all} words are no {target} instruction, so this is data, a packed file, or code for another processor"
        );
    }
    let profile = matches!(target, Target::Amd(_)).then(|| args.profile.name());
    let checked_as = profile.map_or(target.to_string(), |profile| format!("{target}, {profile} profile"));
    let json = Json { arch: target.to_string(), profile, report: &report };
    io::print_as(args.json, &json, |out| write_lint(&report, &checked_as, out))?;
    Ok(super::check_status(!report.findings.is_empty()))
}
