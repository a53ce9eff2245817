use serde_json::Value;
use stallscope_isa::registers::RegisterMap;
use stallscope_test_support::{shared, stallscope};

fn decode(arch: &str, register: &str, value: &str) -> Value {
    stallscope!("decode", "--json", "--arch", arch, register, value).exits(0).json()
}

#[test]
fn a_register_answers_to_every_spelling() {
    let spellings = [
        ("gfx900", "SQ_WAVE_STATUS", &["ixSQ_WAVE_STATUS", "status", "Wave_Status", "HW_REG_STATUS", "0x12"][..]),
        ("gfx803", "SQ_WAVE_GPR_ALLOC", &["GPRALLOC"]),
        ("gfx1201", "SQ_WAVE_MODE", &["MODE", "HW_REG_WAVE_MODE"]),
        ("GFX1100", "GRBM_STATUS", &["regGRBM_STATUS", "navi31.gfx1100.mmGRBM_STATUS", "0x8010", "0x2004"]),
        ("gfx10.3", "COMPUTE_PGM_RSRC1", &["rsrc1", "R_00B848_COMPUTE_PGM_RSRC1", "0xB848"]),
        ("gfx12", "GCVM_L2_PROTECTION_FAULT_STATUS_LO32", &["GCVM_L2_PROTECTION_FAULT_STATUS"]),
        ("wormhole", "SOFT_RESET_0", &["RISCV_DEBUG_REG_SOFT_RESET_0", "0xFFB121B0"]),
        ("blackhole", "NOC_CMD_CTRL", &["0xffb30840"]),
        ("blackhole", "THREAD_CFG_0", &["cfg_state_id_stateid", "thread_cfg[0]"]),
    ];
    for (arch, name, others) in spellings {
        for spelling in others {
            assert_eq!(decode(arch, spelling, "0")["register"], name, "{spelling}");
        }
    }
}

#[test]
fn values_are_split_and_named() {
    // The kernel prints this status as: client TCP (0x8), MORE_FAULTS 1, PERMISSION_FAULTS 3, RW 0.
    let fault = decode("gfx1013", "GCVM_L2_PROTECTION_FAULT_STATUS", "00801031");
    for (field, value) in [("CID", 8), ("MORE_FAULTS", 1), ("PERMISSION_FAULTS", 3), ("RW", 0), ("VMID", 8)] {
        assert_eq!(fault["fields"][field], value, "{field}");
    }
    assert_eq!(fault["meanings"]["CID"], "TCP");
    let mode = stallscope!("decode", "--arch", "gfx900", "mode", "0x3c3").exits(0).stdout;
    assert!(
        mode.contains("f32 rounding toward zero") && mode.contains("f32 denormals flushed, f16/f64 denormals kept")
    );
    let reset = decode("blackhole", "soft_reset_0", "0x47001");
    assert_eq!((&reset["fields"]["BRISC"], &reset["fields"]["NCRISC"]), (&0.into(), &1.into()));
    assert_eq!(reset["unknown_bits"], "0x1");
}

#[test]
fn wrong_names_get_the_nearest() {
    let cases = [
        (["gfx9000", "MODE", "0"], "gfx900"),
        (["blackhol", "MODE", "0"], "blackhole"),
        (["gfx900:xnak-", "MODE", "0"], ":xnack-"),
        (["gfx900", "SQ_WAVE_STATSU", "0"], "SQ_WAVE_STATUS"),
        (["gfx900", "0x8011", "0"], "GRBM_STATUS (0x8010)"),
        (["gfx900", "TMPRING_SIZE", "0"], "COMPUTE_TMPRING_SIZE or SPI_TMPRING_SIZE"),
        (["gfx900", "MODE", "0x100000000"], "32 bits"),
    ];
    for ([arch, register, value], hint) in cases {
        let stderr = stallscope!("decode", "--arch", arch, register, value).exits(2).stderr;
        assert!(stderr.contains(hint), "{stderr}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_field_of_the_kernel_headers_decodes() {
    let mut maps = std::collections::HashMap::new();
    for table in ["wave", "shader", "status"] {
        let text = std::fs::read_to_string(shared(&format!("reference/amdgpu/{table}-fields.tsv"))).unwrap();
        for line in text.lines().skip(1) {
            let [generation, register, name, low, width] = line.split('\t').collect::<Vec<_>>()[..] else { panic!() };
            let map = maps.entry(generation.to_owned()).or_insert_with(|| RegisterMap::of(generation.parse().unwrap()));
            let ones = u32::MAX >> (32 - width.parse::<u32>().unwrap());
            let mask = ones << low.parse::<u32>().unwrap();
            let register = map.find(register).unwrap();
            let read = |value| register.decode(value).iter().find(|field| field.name == name).map(|field| field.value);
            assert_eq!((read(mask), read(!mask)), (Some(ones), Some(0)), "{line}");
        }
    }
}
