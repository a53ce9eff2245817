use std::io::{self, Write};

use stallscope_model::lint::{Finding, Report, Site};

use crate::{counted, printable};

/// `checked_as` names the architecture and the rules.
pub fn write_lint(report: &Report, checked_as: &str, out: &mut dyn Write) -> io::Result<()> {
    for finding in &report.findings {
        write_finding(finding, out)?;
    }
    let count = match report.findings.len() {
        0 => "no findings".to_owned(),
        count => counted(count, "finding"),
    };
    writeln!(out, "{count} in {} ({checked_as})", counted(report.instructions, "instruction"))?;
    if !report.unchecked.is_empty() {
        let listed: Vec<_> = report.unchecked.iter().take(16).map(ToString::to_string).collect();
        let more = if listed.len() < report.unchecked.len() { " ..." } else { "" };
        writeln!(out, "unchecked, because the code that ran before is unknown: {}{more}", listed.join(" "))?;
    }
    report.notes.iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))
}

fn write_finding(finding: &Finding, out: &mut dyn Write) -> io::Result<()> {
    let place = finding.function.as_ref().map(|name| format!(" in {}", printable(name))).unwrap_or_default();
    writeln!(out, "{} at {}{place}: {}", finding.rule, finding.site.pc, finding.summary)?;
    let sites = finding.producer.iter().chain(&finding.path).chain([&finding.site]);
    let width = sites.map(|site| site.pc.to_string().len()).max().unwrap_or_default();
    let line = |role: &str, site: &Site| format!("  {role:8}  {:>width$}  {}", site.pc, site.text);
    if let Some(producer) = &finding.producer {
        writeln!(out, "{}", line("producer", producer))?;
    }
    for (index, site) in finding.path.iter().enumerate() {
        if finding.path_omitted > 0 && index == finding.path.len() / 2 {
            writeln!(out, "            ... {} more", finding.path_omitted)?;
        }
        writeln!(out, "{}", line(if index == 0 { "path" } else { "" }, site))?;
    }
    writeln!(out, "{}", line(if finding.producer.is_some() { "consumer" } else { "" }, &finding.site))?;
    let resource = finding.resource.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let distance = finding.distance.as_ref();
    let distance = distance.map(|it| format!("{} needed {}, present {}; ", it.unit, it.needed, it.present));
    writeln!(out, "  {resource}{}{}\n", distance.unwrap_or_default(), finding.advice)
}
