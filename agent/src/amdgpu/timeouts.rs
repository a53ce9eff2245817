//! How long the kernel lets a job run before it resets the ring.

use std::fs;

use super::paths::Paths;
use crate::clock::millis;
use crate::sysroot::{Sysroot, read_line};

/// The default of Linux 7, and the shortest so far.
const ASSUMED_MS: u64 = 2000;
const OLD_DEFAULT_MS: u64 = 10_000;
const MODPROBE_DIRECTORIES: [&str; 3] = ["/lib/modprobe.d", "/run/modprobe.d", "/etc/modprobe.d"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Graphics = 0,
    Compute = 1,
    Copy = 2,
    Video = 3,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// By engine; `None` for never.
    by_engine: [Option<u64>; 4],
    /// By engine: given to the driver, and not inferred from the kernel's version.
    stated: [bool; 4],
}

/// How a driver reads `lockup_timeout`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rules {
    /// One value leaves compute rings at this default, and a list is cut after its first value as it is read.
    Old {
        compute_ms: u64,
    },
    /// One value is for all four.
    New,
    Unknown,
}

pub fn kernel_release(sysroot: &Sysroot) -> Option<String> {
    read_line(&sysroot.join("/proc/sys/kernel/osrelease"))
}

impl Rules {
    fn of(release: &str) -> Self {
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) if (major, minor) <= (6, 12) => Self::Old { compute_ms: 60_000 },
            (Some(Ok(6)), Some(Ok(..=17))) => Self::Old { compute_ms: OLD_DEFAULT_MS },
            (Some(Ok(7..)), _) => Self::New,
            _ => Self::Unknown,
        }
    }
}

/// As C writes a number: `0x2710` is hexadecimal, and `010` octal.
fn literal(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |digits| (-1, digits));
    let (radix, digits) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => (16, digits),
        None => (if digits.starts_with('0') { 8 } else { 10 }, digits),
    };
    i64::from_str_radix(digits, radix).ok().map(|number| sign * number)
}

/// The parameter as it was given, on the kernel's command line or to modprobe. `shown` is what is left of it in sysfs.
fn as_given(sysroot: &Sysroot, shown: &str) -> Option<String> {
    let files =
        MODPROBE_DIRECTORIES.iter().flat_map(|directory| sysroot.join(directory).read_dir().into_iter().flatten());
    let mut files: Vec<_> =
        files.flatten().map(|entry| entry.path()).filter(|path| path.extension() == Some("conf".as_ref())).collect();
    files.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    let options: String = files.iter().map(|path| fs::read_to_string(path).unwrap_or_default() + "\n").collect();
    let options = options.lines().filter(|line| line.split_whitespace().take(2).eq(["options", "amdgpu"]));
    let command_line = fs::read_to_string(sysroot.join("/proc/cmdline")).unwrap_or_default();
    let on_command_line = command_line.split_whitespace().filter_map(|word| word.strip_prefix("amdgpu."));
    let words = options.flat_map(str::split_whitespace).chain(on_command_line);
    let mut values =
        words.filter_map(|word| word.strip_prefix("lockup_timeout=").or(word.strip_prefix("lockup-timeout=")));
    let last = values.next_back()?.trim_matches('"');
    (last.split(',').next() == Some(shown)).then(|| last.to_owned())
}

impl Timeouts {
    pub fn read(paths: &Paths, is_virtual_function: bool) -> Self {
        let sysroot = &paths.sysroot;
        let module = |file: &str| read_line(&sysroot.join("/sys/module/amdgpu").join(file));
        // Only a driver that was built apart from the kernel has a version, and it may be newer than the kernel.
        let rules = Rules::of(&kernel_release(sysroot).filter(|_| module("version").is_none()).unwrap_or_default());
        let shown = module("parameters/lockup_timeout").unwrap_or_default();
        // The first GPU cuts the list, so those after it get one value.
        let is_first = || Paths::all(sysroot).first().is_some_and(|first| first.pci_address == paths.pci_address);
        match (rules != Rules::New && !shown.contains(',')).then(|| as_given(sysroot, &shown)) {
            None => Self::parse(&shown, true, rules, is_virtual_function),
            Some(Some(given)) => {
                Self::parse(if is_first() { &given } else { &shown }, true, rules, is_virtual_function)
            }
            Some(None) => Self::parse(&shown, !is_first(), rules, is_virtual_function),
        }
    }

    /// Unless the parameter `is_whole`, its one value may be the start of a list.
    fn parse(parameter: &str, is_whole: bool, rules: Rules, is_virtual_function: bool) -> Self {
        let given: Vec<i64> = parameter.split(',').map(|value| literal(value.trim()).unwrap_or(0)).collect();
        let engines = [Engine::Graphics, Engine::Compute, Engine::Copy, Engine::Video].map(|engine| {
            let is_compute = engine == Engine::Compute;
            let (value, is_sure) = match (&given[..], rules) {
                (&[_], Rules::Old { .. }) if is_compute && !is_virtual_function => (0, false),
                (&[only], Rules::Unknown) => (only, engine == Engine::Graphics || (is_whole && !is_compute)),
                (&[only], _) => (only, engine == Engine::Graphics || is_whole),
                _ => (given.get(engine as usize).copied().unwrap_or(0), true),
            };
            let default_ms = match rules {
                Rules::Old { compute_ms } if is_compute && !is_virtual_function => compute_ms,
                Rules::Old { .. } => OLD_DEFAULT_MS,
                Rules::New | Rules::Unknown => ASSUMED_MS,
            };
            let ms = if value == 0 { Ok(default_ms) } else { u64::try_from(value.min(i32::MAX.into())) };
            (ms.ok().map(millis), is_sure && value != 0)
        });
        Self { by_engine: engines.map(|(timeout, _)| timeout), stated: engines.map(|(_, is_stated)| is_stated) }
    }

    pub fn of(&self, engine: Engine) -> Option<u64> {
        self.by_engine[engine as usize]
    }

    pub fn is_stated(&self, engine: Engine) -> bool {
        self.stated[engine as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are those of `amdgpu_device_get_job_timeout_settings` in each release.
    #[test]
    fn the_parameter_is_read_as_each_kernel_reads_it() {
        for (parameter, release, seconds) in [
            ("", "6.1.0-18-amd64", [10, 60, 10, 10]),
            ("", "6.17.2", [10; 4]),
            ("", "7.0.0", [2; 4]),
            ("junk", "", [2; 4]),
            ("5000", "7.2.0", [5; 4]),
            ("5000", "6.12.9", [5, 60, 5, 5]),
            ("-1", "6.1.0", [0, 60, 0, 0]),
            ("0x2710,01750,+3000", "7.2.0", [10, 1, 3, 2]),
            ("3000,-1,0", "6.12.9", [3, 0, 10, 10]),
        ] {
            let expected = seconds.map(|seconds| (seconds > 0).then(|| millis(1000 * seconds)));
            let found = Timeouts::parse(parameter, true, Rules::of(release), false).by_engine;
            assert_eq!(found, expected, "{parameter:?} on {release:?}");
        }
    }

    #[test]
    fn a_list_that_the_kernel_has_cut_is_taken_from_where_it_was_given() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        };
        write("proc/sys/kernel/osrelease", "6.12.9\n");
        write("sys/module/amdgpu/parameters/lockup_timeout", "1000\n");
        write("sys/bus/pci/drivers/amdgpu/0000:03:00.0/drm/card0/dev", "");
        write("sys/bus/pci/drivers/amdgpu/0000:04:00.0/drm/card1/dev", "");
        let sysroot = Sysroot(root.path().to_owned());
        let read = |gpu: usize| Timeouts::read(&Paths::all(&sysroot)[gpu], false);
        let seconds = |gpu: usize| read(gpu).by_engine.map(|timeout| timeout.unwrap() / millis(1000));
        assert_eq!(read(0).stated, [true, false, false, false]);
        write(
            "etc/modprobe.d/gpu.conf",
            "# options amdgpu lockup_timeout=9\noptions amdgpu lockup_timeout=1000,2000,3000,4000",
        );
        assert_eq!([seconds(0), seconds(1)], [[1, 2, 3, 4], [1, 60, 1, 1]]);
        write("proc/cmdline", "ro amdgpu.lockup_timeout=1000,7000 quiet\n");
        assert_eq!(seconds(0), [1, 7, 10, 10]);
    }
}
