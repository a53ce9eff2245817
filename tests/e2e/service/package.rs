//! The Debian package, as a file.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use stallscope_test_support::{binary, repository, stallscope};

use crate::machine::output_of;

/// Of the binaries under test, and not compressed.
pub fn built() -> &'static Path {
    static PACKAGE: OnceLock<PathBuf> = OnceLock::new();
    PACKAGE.get_or_init(|| {
        let mut build = Command::new(repository("systemd/build-deb"));
        build.arg("--binaries").arg(binary("stallscope").with_file_name("")).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
        output_of(build.args(["--out", env!("CARGO_TARGET_TMPDIR")])).exits(0).stdout.trim().into()
    })
}

/// As `--help` lists them.
fn commands() -> Vec<String> {
    let help = stallscope!("--help").exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<String> = listed.filter_map(|line| Some(line.split_whitespace().next()?.to_owned())).collect();
    assert!(names.len() > 20);
    names.into_iter().filter(|name| name != "help").collect()
}

#[test]
fn every_command_has_a_man_page_and_is_completed() {
    let directory = tempfile::tempdir().unwrap();
    stallscope!("generate", "man", directory.path().join("man1")).exits(0);
    let scripts = ["bash", "zsh", "fish"].map(|shell| stallscope!("generate", "completions", shell).exits(0).stdout);
    for name in commands() {
        let page = std::fs::read_to_string(directory.path().join(format!("man1/stallscope-{name}.1"))).unwrap();
        assert!(page.contains(".SH SYNOPSIS") && scripts.iter().all(|script| script.contains(&name)), "{name}");
    }
    let error = stallscope!("generate", "man", directory.path().join("man1/stallscope.1")).exits(1).stderr;
    assert!(error.contains("cannot create") && error.contains("stallscope.1"), "{error}");
}

#[test]
#[ignore = "needs dpkg-dev and groff"]
fn its_man_pages_render_and_its_completions_work() {
    let root = tempfile::tempdir().unwrap();
    output_of(Command::new("dpkg-deb").arg("--extract").arg(built()).arg(root.path())).exits(0);
    let bash = |script: &str| {
        output_of(Command::new("bash").args(["-ec", script]).current_dir(root.path().join("usr/share"))).exits(0)
    };
    assert_eq!(bash("for page in man/man1/*; do zcat $page | groff -man -Tutf8 -z -ww -Wbreak; done").stderr, "");
    let page = bash("zcat man/man1/stallscope-doctor.1.gz | groff -man -Tascii -P-cbou").stdout;
    assert!(page.lines().any(|line| line.trim() == "stallscope doctor") && page.contains("--first-contact"), "{page}");
    let complete =
        "COMP_WORDS=(stallscope expl) COMP_CWORD=1; _stallscope stallscope expl stallscope; echo ${COMPREPLY[@]}";
    assert_eq!(bash(&format!(". bash-completion/completions/stallscope; {complete}")).stdout, "explain\n");
    bash("test -s zsh/vendor-completions/_stallscope -a -s fish/vendor_completions.d/stallscope.fish");
    let depends = output_of(Command::new("dpkg-deb").arg("--field").arg(built()).arg("Depends")).exits(0).stdout;
    assert!(depends.contains("libc6 (>= "), "{depends}");
}
