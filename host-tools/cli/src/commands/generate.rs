use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::io;

/// Write man pages and shell completions
///
/// The Debian package has both already.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope generate man ~/.local/share/man/man1
  stallscope generate completions bash > ~/.local/share/bash-completion/completions/stallscope")]
pub struct Args {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Write a man page for each command into a directory
    #[command(after_help = "Example:\n  stallscope generate man /usr/local/share/man/man1")]
    Man { directory: PathBuf },
    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  stallscope generate completions zsh > ~/.zfunc/_stallscope")]
    Completions { shell: Shell },
}

pub fn run(args: Args) -> Result<()> {
    let mut command = crate::Cli::command();
    match args.what {
        What::Man { directory } => {
            std::fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
            command = command.disable_help_subcommand(true);
            command.build();
            write_pages(&command, &directory)
        }
        What::Completions { shell } => {
            // The generator panics when it cannot write, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "stallscope", &mut script);
            io::print(|out| std::io::Write::write_all(out, &script))
        }
    }
}

fn write_pages(command: &clap::Command, directory: &Path) -> Result<()> {
    // Left to itself, the generator would fill the examples into one paragraph.
    let examples = command.get_after_long_help().or(command.get_after_help()).map(ToString::to_string);
    let page = Man::new(command.clone().after_help(None::<&str>).after_long_help(None::<&str>))
        .source(concat!("Stallscope ", env!("CARGO_PKG_VERSION")))
        .manual("Stallscope manual");
    let mut text = Vec::new();
    page.render(&mut text)?;
    text.extend(examples.iter().flat_map(|examples| examples_section(examples).into_bytes()));
    let path = directory.join(page.get_filename());
    std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    command.get_subcommands().filter(|sub| !sub.is_hide_set()).try_for_each(|sub| write_pages(sub, directory))
}

fn examples_section(examples: &str) -> String {
    let mut roff = clap_mangen::roff::Roff::new();
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.lines().skip_while(|line| ["Example:", "Examples:"].contains(line)) {
        roff.text([clap_mangen::roff::roman(line)]);
    }
    roff.control("fi", []).render()
}
