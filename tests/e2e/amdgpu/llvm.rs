//! Debian's LLVM 19 as the oracle.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use stallscope_test_support::repository;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    pub pc: u64,
    pub bytes: Vec<u8>,
    pub text: String,
}

pub fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("amdgpu-{}", name.replace(':', "_")))
}

fn run(tool: &str, arguments: &[&str], file: &Path) -> Output {
    let output = Command::new(format!("{tool}-19")).args(arguments).arg(file).output();
    output.unwrap_or_else(|error| panic!("cannot run {tool}-19: {error}"))
}

#[track_caller]
fn succeed(tool: &str, arguments: &[&str], file: &Path) -> String {
    let output = run(tool, arguments, file);
    assert!(output.status.success(), "{tool} {}: {}", file.display(), String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The flags that choose a target such as `gfx900:xnack-` or `gfx1100:wave64`, for LLVM's own tools.
fn target_flags(target: &str) -> [String; 2] {
    let (cpu, mode) = target.split_once(':').unwrap_or((target, ""));
    let feature = match mode {
        "wave64" => "+wavefrontsize64",
        "xnack-" => "-xnack",
        _ => "",
    };
    [format!("--mcpu={cpu}"), format!("--mattr={feature}")]
}

/// The test kernels as a code object, compiled once for all the tests.
pub fn compiled(target: &'static str) -> PathBuf {
    type Slot = Arc<OnceLock<PathBuf>>;
    static OBJECTS: LazyLock<Mutex<HashMap<&str, Slot>>> = LazyLock::new(Mutex::default);
    let compile = || {
        let cpu = target.split(':').next().unwrap();
        let object = scratch(&format!("{target}.o"));
        let generation = format!("-DGENERATION={}", &cpu[3..cpu.len() - 2]);
        let mcpu = format!("-mcpu={}", target.trim_end_matches(":wave64"));
        let mut arguments = vec!["-cl-std=CL2.0", "-cl-fp32-correctly-rounded-divide-sqrt", "-nogpulib", "-O2", "-c"];
        arguments.extend(["-target", "amdgcn-amd-amdhsa", &mcpu, &generation, "-o", object.to_str().unwrap()]);
        // Loops are aligned with s_nop too, and those are no hazard's.
        arguments.extend(["-mllvm", "-amdgpu-disable-loop-alignment"]);
        arguments.extend(target.ends_with(":wave64").then_some("-mwavefrontsize64"));
        arguments.extend((cpu == "gfx908").then_some("-DMATRIX=1"));
        arguments.extend(["gfx90a", "gfx942"].contains(&cpu).then_some("-DMATRIX=2"));
        succeed("clang", &arguments, &repository("tests/e2e/amdgpu/kernels/compute.cl"));
        object
    };
    let slot = OBJECTS.lock().unwrap().entry(target).or_default().clone();
    slot.get_or_init(compile).clone()
}

/// The test kernels for several targets in one file, as `hipcc --genco` writes it.
pub fn bundle(targets: &[&'static str]) -> PathBuf {
    let path = scratch("bundle.co");
    let names: Vec<_> = targets.iter().map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}")).collect();
    let mut arguments = vec!["-type=o".into(), format!("-targets=host-x86_64-unknown-linux-gnu,{}", names.join(","))];
    arguments.push("-input=/dev/null".into());
    arguments.extend(targets.iter().map(|target| format!("-input={}", compiled(target).display())));
    arguments.push("-output".into());
    succeed("clang-offload-bundler", &arguments.iter().map(String::as_str).collect::<Vec<_>>(), &path);
    path
}

/// Compiles LLVM IR, or with `.mir` runs only the hazard pass.
pub fn llc(target: &str, name: &str) -> PathBuf {
    // Tests run side by side, each on a thread with its name.
    let object = scratch(&format!("{}-{target}-{name}.o", std::thread::current().name().unwrap_or_default()));
    let [cpu, features] = target_flags(target);
    let mut arguments =
        vec!["-mtriple=amdgcn-amd-amdpal", &cpu, &features, "-filetype=obj", "-o", object.to_str().unwrap()];
    arguments.extend(name.ends_with(".mir").then_some("-start-before=post-RA-hazard-rec"));
    succeed("llc", &arguments, &repository("tests/e2e/amdgpu/kernels").join(name));
    object
}

/// `name` keeps the files of tests apart.
pub fn assemble(target: &str, name: &str, source: &str) -> PathBuf {
    let (path, object) = (scratch(&format!("{name}-{target}.s")), scratch(&format!("{name}-{target}.o")));
    std::fs::write(&path, source).unwrap();
    let [cpu, features] = target_flags(target);
    succeed(
        "llvm-mc",
        &["-triple=amdgcn-amd-amdhsa", &cpu, &features, "-filetype=obj", "-o", object.to_str().unwrap()],
        &path,
    );
    object
}

/// The bytes of each line, or `None` where the assembler refuses it.
pub fn encode(target: &str, name: &str, lines: &[&str]) -> Vec<Option<Vec<u8>>> {
    let path = scratch(&format!("{name}-{target}.s"));
    // After some errors the assembler skips a line, so every other one is blank.
    std::fs::write(&path, lines.join("\n\n") + "\n").unwrap();
    let output = run("llvm-mc", &["-triple=amdgcn", &format!("-mcpu={target}"), "-show-encoding"], &path);
    let (listing, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let refusals = errors.lines().filter(|line| line.contains(": error:"));
    let refused: HashSet<usize> = refusals.filter_map(|line| line.split(':').nth(1)?.parse().ok()).collect();
    let mut encodings =
        listing.lines().filter_map(|line| line.split_once("; encoding: [")).map(|(_, list)| byte_list(list));
    (1..2 * lines.len())
        .step_by(2)
        .map(|number| (!refused.contains(&number)).then(|| encodings.next().unwrap())?)
        .collect()
}

/// Whatever LLVM finds in each group of words, with the bytes that it would itself write for that.
pub fn disassemble(target: &str, name: &str, groups: &[Vec<u32>]) -> Vec<Decoded> {
    let line = |words: &Vec<u32>| {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).map(|byte| byte.to_string()).collect();
        format!("[{}]\n", bytes.join(" "))
    };
    let path = scratch(&format!("{name}-{target}.txt"));
    std::fs::write(&path, groups.iter().map(line).collect::<String>()).unwrap();
    let output =
        run("llvm-mc", &["-triple=amdgcn", &format!("-mcpu={target}"), "-disassemble", "-show-encoding"], &path);
    assert!(output.status.code().is_some(), "llvm-mc crashed on {}", path.display());
    let parse = |line: &str| {
        // A comment is LLVM's way to say that an operand is illegal.
        let (text, list) = line.split_once("; encoding: [").filter(|(text, _)| !text.contains("/*"))?;
        Some(Decoded { pc: 0, bytes: byte_list(list)?, text: single_spaced(text) })
    };
    String::from_utf8_lossy(&output.stdout).lines().filter_map(parse).collect()
}

fn byte_list(list: &str) -> Option<Vec<u8>> {
    list.trim_end_matches(']').split(',').map(|byte| u8::from_str_radix(byte.get(2..)?, 16).ok()).collect()
}

fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn listing(target: &str, object: &Path) -> String {
    let [cpu, features] = target_flags(target);
    succeed("llvm-objdump", &["-d", "-z", &cpu, &features], object)
}

pub fn objdump(target: &str, object: &Path) -> Vec<Decoded> {
    let parse = |line: &str| {
        let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
        let (address, words) = comment.split_once(": ")?;
        let words = words.split(' ').map_while(|word| u32::from_str_radix(word, 16).ok());
        Some(Decoded {
            pc: u64::from_str_radix(address, 16).ok()?,
            bytes: words.flat_map(u32::to_le_bytes).collect(),
            text: single_spaced(text),
        })
    };
    listing(target, object).lines().filter_map(parse).collect()
}
