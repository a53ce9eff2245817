//! `trace` on the add1 kernels as tt-metal's compiler built them.

use std::collections::BTreeSet;
use std::ffi::OsString;

use serde_json::Value;
use stallscope_test_support::{run_with_input, shared};

fn trace(options: &[&str]) -> Value {
    let mut arguments: Vec<OsString> =
        ["trace", "--arch", "blackhole", "--json"].iter().chain(options).map(Into::into).collect();
    for core in ["brisc", "ncrisc", "trisc0", "trisc1", "trisc2"] {
        let path = shared(&format!("data/tensix/add1-{core}.listing.tsv"));
        arguments.push(format!("--code={core}={}", path.display()).into());
    }
    run_with_input(&arguments.iter().map(OsString::as_os_str).collect::<Vec<_>>(), b"").exits(0).json()
}

fn rows<const N: usize>(graph: &Value, list: &str, fields: [&str; N]) -> BTreeSet<[String; N]> {
    graph[list]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| fields.map(|field| row[field].as_str().unwrap().to_owned()))
        .collect()
}

fn crosses([from, to, _]: &[String; 3]) -> bool {
    from.split(':').next() != to.split(':').next()
}

#[test]
#[ignore = "needs ../shared"]
fn every_handshake_is_an_edge() {
    let edges = rows(&trace(&[]), "edges", ["from", "to", "resource"]);
    let expected: [(&str, &[&str], &[&str]); 14] = [
        ("cb0", &["ncrisc:0x5b78"], &["trisc0:0x6160"]),
        ("cb0", &["trisc0:0x61c0"], &["ncrisc:0x5a28"]),
        ("srca", &["trisc0:0x6194", "trisc0:0x6200"], &["trisc1:0x64a8"]),
        ("srca", &["trisc1:0x64a8"], &["trisc0:0x6194", "trisc0:0x6200"]),
        ("tensix_sem1", &["trisc1:0x64e0"], &["trisc2:0x6d5c"]),
        ("tensix_sem1", &["trisc2:0x6dc8"], &["trisc1:0x6494"]),
        ("cb16", &["trisc2:0x6e24", "trisc2:0x6e4c"], &["brisc:0x4bc8"]),
        ("cb16", &["brisc:0x4d24"], &["trisc2:0x6d60"]),
        ("tensix_sem5", &["trisc0:0x618c", "trisc0:0x61f8"], &["trisc0:0x6198", "trisc0:0x6204"]),
        ("tensix_sem5", &["trisc0:0x6198", "trisc0:0x6204"], &["trisc0:0x6174"]),
        ("noc1_reads", &["ncrisc:0x5b4c"], &["ncrisc:0x5b54"]),
        ("noc0_writes", &["brisc:0x4ce4"], &["brisc:0x4d00"]),
        ("mop_cfg", &["trisc2:0x6c44"], &["trisc2:0x6db4"]),
        ("cfg[69]", &["trisc2:0x6da4"], &["trisc2:0x6db4"]),
    ];
    for (resource, sources, targets) in expected {
        for edge in sources.iter().flat_map(|from| targets.iter().map(move |to| [*from, *to, resource])) {
            assert!(edges.contains(&edge.map(String::from)), "{edge:?}");
        }
    }
    let crossing: BTreeSet<_> = edges.iter().filter(|edge| crosses(edge)).map(|edge| edge[2].as_str()).collect();
    let shared_state = ["cb0", "cb16", "cfg[0]", "cfg[1]", "cfg[2]", "mutex0", "srca", "srcb", "tensix_sem1"];
    assert_eq!(crossing, shared_state.into());
    let two_arms_of_one_branch = |edge: &[String; 3]| edge[0] == "trisc0:0x6188" && edge[1] == "trisc0:0x6200";
    assert!(!edges.iter().any(two_arms_of_one_branch));
    let kept = rows(&trace(&["--sync-only"]), "edges", ["from", "to", "resource"]);
    assert_eq!(kept, edges.into_iter().filter(crosses).collect());
}

#[test]
#[ignore = "needs ../shared"]
fn the_stream_offset_renumbers_the_buffers() {
    let resources = rows(&trace(&["--cb-stream-offset", "0"]), "edges", ["resource"]);
    let buffers: Vec<_> = resources.iter().flatten().filter(|name| name.starts_with("cb") && name.len() < 5).collect();
    assert_eq!(buffers, ["cb24", "cb8"]);
}

/// What we call the access that the published picture has at `address`. It was drawn from another build, in which the
/// NOCs are swapped, the variables lie elsewhere, and every `cfg` store is shown in bank 1.
fn our_name(target: &str, address: u32) -> Option<String> {
    let field = target.rsplit('.').next().unwrap();
    Some(match address {
        0x3a0 => "GO_MSG_INDEX".into(),
        _ if field == "RTA_L1_BASE_PTR" || field.contains("rta_l1_base") => "rta_l1_base".into(),
        // The picture takes the start-up code of trisc1 for accesses to buffer 0.
        _ if target.starts_with("TriscCB[0]") && ["num_pages", "wr_ptr"].contains(&field) => return None,
        _ if target.starts_with("NcriscCB") && field == "rd_ptr" => return None,
        _ if target.contains("CB[") => {
            let cb = &target[target.find('[').unwrap()..=target.find(']').unwrap()];
            let field = field.trim_start_matches("fifo_");
            format!(
                "cb_interface{cb}.{}",
                if field.starts_with("tiles") { "tiles_acked".into() } else { format!("fifo_{field}") }
            )
        }
        0xffb0_0000..0xffb0_2000 => "LOCAL[".into(),
        0xffb1_2068 => "DEBUG.dbg_feature_disable".into(),
        0xffb2_0200 => "NOC0.niu_mst_atomic_resp_received".into(),
        0xffb2_0000..0xffb4_0000 => format!("NOC{}.{field}", 1 - (address >> 16 & 1)),
        0xffb4_8020 => "CB_SYNC.tiles_acked[0]".into(),
        0xffb4_8028 => "CB_SYNC.tiles_received[0]".into(),
        0xffb5_8000..0xffb5_9000 => target.into(),
        0xffb8_0000..0xffb8_0024 => format!("MOP_CFG[{}]", (address & 0xff) / 4),
        0xffe0_0000..0xffe0_0100 => format!("REGFILE[{}]", (address & 0xff) / 4),
        0xffe4_0000 => return None,
        0xffe8_0004 => "PC_BUF.tensix_sync".into(),
        0xffe8_0008 => "PC_BUF.mop_sync".into(),
        0xffe8_0020..0xffe8_0040 => format!("PC_BUF_SEM[{}]", (address & 0x1f) / 4),
        0xffef_0380..0xffef_0700 => format!("cfg[{}]: ", (address - 0xffef_0380) / 4),
        _ => panic!("the picture has {target} at {address:#x}"),
    })
}

#[test]
#[ignore = "needs ../shared"]
fn every_kind_of_access_in_the_picture_is_named() {
    let texts = rows(&trace(&[]), "nodes", ["unit", "text"]);
    let picture = std::fs::read_to_string(shared("data/tensix/add1-nodes.tsv")).unwrap();
    let mut missing = BTreeSet::new();
    for row in picture.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>()) {
        let Some(name) = our_name(row[4], u32::from_str_radix(row[6], 16).unwrap()) else { continue };
        if !texts.iter().any(|[_, text]| text.contains(&name)) {
            missing.insert(name);
        }
    }
    assert_eq!(missing, BTreeSet::new());
    assert!(texts.iter().all(|[_, text]| !text.contains("only at run time") && !text.contains("[?]")));
}

#[test]
#[ignore = "needs ../shared"]
fn mops_expand_and_configuration_has_its_values() {
    let texts = rows(&trace(&[]), "nodes", ["id", "text"]);
    let text = |id: &str| &texts.iter().find(|node| node[0] == id).unwrap()[1];
    let counts = |id: &str| {
        let runs = text(id).split_once(" -> ").unwrap().1.split("; ");
        runs.map(|run| run.split(' ').take(3).collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    assert_eq!(counts("trisc0:0x6194"), ["4 x ttunpacr", "4 x ttunpacr_nop"]);
    assert_eq!(counts("trisc1:0x64a8"), ["8 x ttmova2d", "4 x ttsetrwc"]);
    assert_eq!(counts("trisc2:0x6db4"), ["12 x ttpacr", "3 x ttpacr", "1 x ttpacr"]);
    // Float16_b is format 5.
    assert!(text("trisc2:0x6b94").contains("THCON_SEC0_REG1_Out_data_format=5"));
    assert!(text("trisc2:0x6b44").contains("PCK0_ADDR_CTRL_ZW_REG_0_Wstride=0x800"));
}
