//! umr's wave dump in columns, explained as it is and after `import`.

use std::path::Path;

use stallscope_test_support::{run_with_input, shared, stallscope};

use crate::rigs::{Scratch, explain};

pub const TWO_WAVES: &str = "\
SE SH CU SIMD WAVE# WAVE_STATUS PC_HI PC_LO INST_DW0 INST_DW1 EXEC_HI EXEC_LO HW_ID GPRALLOC LDSALLOC TRAPSTS IBSTS
0 0 1 0 0 00012000 00008000 00200010 bf8c0f70 bf810000 ffffffff ffffffff 00500100 00000100 00000000 00000000 00000001
0 0 2 0 0 00012000 00008000 00200020 bf8c0f70 bf810000 ffffffff ffffffff 00500200 00000100 00000000 00000000 00000001
";

fn groups(path: &Path) -> Vec<(String, u64)> {
    let (scratch, verdict) = (Scratch::new(), explain(path));
    stallscope!("import", path, "-o", scratch.path("waves.stall")).exits(0);
    assert_eq!(explain(&scratch.path("waves.stall")), verdict);
    let overridden = stallscope!("explain", "--arch", "gfx1100", scratch.path("waves.stall")).exits(0);
    assert!(overridden.stderr.contains("--arch does not apply to a recording"), "{}", overridden.stderr);
    let groups = verdict["groups"].as_array().unwrap().iter();
    groups.map(|group| (group["pc"].as_str().unwrap().to_owned(), group["count"].as_u64().unwrap())).collect()
}

#[test]
fn waves_are_grouped_by_pc_from_a_file_or_a_paste() {
    let expected = [("0x800000200010".to_owned(), 1), ("0x800000200020".to_owned(), 1)];
    assert_eq!(groups(&Scratch::new().write("waves.txt", TWO_WAVES)), expected);
    let pasted = run_with_input(&["explain", "-"].map(AsRef::as_ref), TWO_WAVES.replace('\n', " ").as_bytes()).exits(0);
    assert!(expected.iter().all(|(pc, _)| pasted.stdout.contains(pc)), "{}", pasted.stdout);
}

#[test]
#[ignore = "needs ../shared"]
fn the_real_dump_has_128_waves_at_one_pc() {
    let path = shared("data/amdgpu/umr-gfx9-128-waves-one-line.txt");
    assert_eq!(groups(&path), [("0x800100c00404".to_owned(), 128)]);
    assert!(stallscope!("explain", path).exits(0).stdout.contains("128 waves at 0x800100c00404"));
}
