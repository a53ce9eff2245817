//! `explain` on kernel logs. The lines are made from the kernel's format strings.

use std::ffi::OsStr;

use serde_json::Value;
use stallscope_test_support::run_with_input;

const FAULT: &str = "err_qdi.c:1040:EX:conv_skel:0x2:worker_3:0x7b:PC=0xe0412a84";
const CRASH: &str = "\
[  100.000100] arm-smmu 15000000.iommu: Unhandled context fault: fsr=0x402, iova=0x1000, cb=3
[  100.002000] qcom_q6v5_pas a300000.remoteproc: fatal error received: err_qdi.c:1040:EX:conv_skel:0x2:worker_3:0x7b:PC=0xe0412a84
[  100.002030] remoteproc remoteproc2: crash detected in cdsp: type fatal error
[  100.002100] remoteproc remoteproc2: handling crash #1 in cdsp
[  100.002200] remoteproc remoteproc2: recovering cdsp
[  100.010000] qcom,fastrpc-cb a300000.remoteproc:glink-edge:fastrpc:compute-cb@1: mem mmap error, fd 7
[  100.100000] qcom_q6v5_pas a300000.remoteproc: watchdog received: SFR Init: wdog or kernel error suspected.
[  100.100020] remoteproc remoteproc2: crash detected in cdsp: type watchdog
[  100.200000] remoteproc remoteproc2: stopped remote processor cdsp
[  100.502000] remoteproc remoteproc2: remote processor cdsp is now up
";

pub fn explain(input: impl AsRef<[u8]>) -> Value {
    run_with_input(&["explain", "--json", "-"].map(OsStr::new), input.as_ref()).exits(0).json()
}

fn summaries(explanation: &Value) -> Vec<&str> {
    explanation["findings"].as_array().unwrap().iter().map(|finding| finding["summary"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_evidence(explanation: &Value, words: &[&str]) {
    let evidence = explanation["findings"][0]["evidence"].to_string();
    words.iter().for_each(|words| assert!(evidence.contains(words), "no `{words}` in {evidence}"));
}

#[test]
fn the_first_fault_is_the_finding_and_the_rest_its_consequences() {
    let explanation = explain(CRASH);
    let finding = &explanation["findings"][0];
    assert_eq!(summaries(&explanation), [format!("cdsp crashed (fatal error): {FAULT}")]);
    assert_eq!([&explanation["state"], &finding["kind"], &finding["unit"]], ["crashed", "firmware-crash", "cdsp"]);
    assert_eq!(explanation["groups"][0]["pc"], "0xe0412a84");
    let evidence = ["process conv_skel, thread worker_3", "IOMMU", "up again 0.500 s later"];
    assert_evidence(&explanation, &evidence);
    assert_evidence(
        &explanation,
        &["consequence: qcom,fastrpc-cb", "consequence: qcom_q6v5_pas a300000.remoteproc: watchdog"],
    );
}

#[test]
fn the_way_that_a_log_was_pasted_changes_nothing() {
    let each_line = |dress: &dyn Fn(&str, &str) -> String| -> String {
        CRASH.lines().map(|line| dress(&line[..14], &line[15..])).collect()
    };
    let pastes = [
        each_line(&|_, text| format!("{text}\r\n")),
        each_line(&|_, text| format!("May 04 10:11:12 rb3 kernel: {text}\n")),
        each_line(&|time, text| format!("2026-05-04T10:11:12.1+00:00 rb3 kernel: {time} {text}\n")),
        each_line(&|time, text| format!("> > <3>{time}[  T148] \x1b[31m{text}\x1b[0m\n")),
        each_line(&|time, text| format!("3,7,{},-;{text}\n SUBSYSTEM=platform\n", time[3..13].replace('.', ""))),
        each_line(&|time, text| format!("{time} {text} ")),
        each_line(&|time, text| format!("test says{time} {text}\n{time} {text}\n")),
        CRASH.replace("received: ", "received:\n    ").replace("crash #1 in cdsp", "**crash #1 in cdsp**"),
        CRASH.replace("received: ", "received: \n[  100.002000] "),
    ];
    let plain = explain(CRASH);
    for paste in pastes {
        let explanation = explain(&paste);
        assert_eq!(
            (summaries(&explanation), &explanation["fingerprint"]),
            (summaries(&plain), &plain["fingerprint"]),
            "{paste}"
        );
    }
}

#[test]
fn a_crash_loop_is_one_finding_and_a_later_fault_is_another() {
    let again = |second: u32, number: u32| {
        CRASH.replace("  100.", &format!("  {second}.")).replace("#1", &format!("#{number}"))
    };
    let log =
        [again(100, 1), again(140, 2).replace("0x7b", "0x91"), again(180, 3).replace(FAULT, "timer.c:9:overflow")];
    let explanation = explain(log.concat());
    assert_eq!(summaries(&explanation)[1..], ["cdsp crashed (fatal error): timer.c:9:overflow"]);
    assert_evidence(&explanation, &["2 times in 40 s"]);
    assert_eq!(explain(&log[1])["fingerprint"], explanation["fingerprint"]);
    assert_ne!(explain(&log[2])["fingerprint"], explanation["fingerprint"]);
}

#[test]
fn interleaved_crashes_keep_their_own_texts() {
    let log = |third: &str| {
        format!(
            "[ 8.010000] qcom_q6v5_pas 20c00000.remoteproc: fatal error received: link.c:10:first\n\
             [ 8.020000] qcom_q6v5_pas 30000000.remoteproc: fatal error received: link.c:20:second\n\
             [ {third}] remoteproc remoteproc4: crash detected in adsp: type fatal error\n\
             [ 8.040000] remoteproc remoteproc0: crash detected in gpdsp0: type fatal error\n"
        )
    };
    let by_handler = explain(log("8.020007"));
    assert_eq!(
        summaries(&by_handler),
        ["gpdsp0 crashed (fatal error): link.c:10:first", "adsp crashed (fatal error): link.c:20:second"]
    );
    let by_order = explain(log("8.030000"));
    assert_eq!([&by_order["findings"][0]["unit"], &by_order["findings"][0]["confidence"]], ["adsp", "likely"]);
}

#[test]
fn a_dsp_that_is_taken_down_is_a_victim() {
    let other = "[  100.150000] qcom_q6v5_pas 3700000.remoteproc: watchdog without message\n\
                 [  100.150010] remoteproc remoteproc1: crash detected in adsp: type watchdog\n[  100.200000]";
    let explanation = explain(CRASH.replace("[  100.200000]", other));
    assert_eq!((summaries(&explanation).len(), &explanation["findings"][0]["victims"]), (1, &1.into()));
    assert_evidence(&explanation, &["adsp went down 0.148 s later"]);
}

#[test]
fn excerpts_and_other_kernels_give_what_they_hold() {
    let cases = [
        ("fatal error received: a.c:1:boom", "dsp crashed (fatal error): a.c:1:boom"),
        (
            "qcom-q6v5-mss 4080000.remoteproc: fatal error without message",
            "4080000.remoteproc crashed (fatal error) and left no message",
        ),
        (
            "remoteproc remoteproc0: crash detected in slpi: type mmufault",
            "slpi crashed (MMU fault), and the log has no message from it",
        ),
        ("remoteproc remoteproc0: handling crash #71 in slpi", "slpi crashed, and the log has no message from it"),
        (
            "adsp subsystem failure reason: b.c:2:gone.\nsubsys-restart: Restart sequence requested for adsp, restart_level = RELATED.",
            "adsp crashed: b.c:2:gone",
        ),
        (
            "[ 5.1000] q6v5-wcss cd00000.remoteproc: fatal error received: \n[ 5.1000] QC Image Version: QC_IMAGE_VERSION_STRING=X.1\n\
             [ 5.1000] \n[ 5.1000] noc.c:4 bus error\n[ 5.1000] Thread ID : 0x6f\n[ 5.1000] PC : 0x4ac90000\n[ 5.2000] eth0: link down",
            "cd00000.remoteproc crashed (fatal error): noc.c:4 bus error",
        ),
    ];
    for (log, summary) in cases {
        assert_eq!(summaries(&explain(log)), [summary]);
    }
    let failed = CRASH.replace("remote processor cdsp is now up", "can't start rproc cdsp: -110");
    assert_evidence(&explain(failed), &["its recovery failed", "-110"]);
}

#[test]
fn a_stop_and_a_start_are_no_crash() {
    let explanation = explain(
        "remoteproc remoteproc2: stopped remote processor cdsp\nremoteproc remoteproc2: remote processor cdsp is now up\n",
    );
    assert_eq!((&explanation["state"], summaries(&explanation).len()), (&"unknown".into(), 0));
    assert!(explanation["notes"][0].as_str().unwrap().contains("no crash"));
}

#[test]
fn an_error_that_is_no_crash_is_shown_and_allows_no_all_clear() {
    let error = "arm-smmu 15000000.iommu: Unhandled context fault: fsr=0x402";
    let notes =
        explain(format!("remoteproc remoteproc2: remote processor cdsp is now up\n{error}\n"))["notes"].to_string();
    assert!(notes.contains(error) && !notes.contains("no crash"), "{notes}");
}

#[test]
fn a_wrapped_log_keeps_the_whole_pc() {
    for width in 60..100 {
        let rows = CRASH.lines().flat_map(|line| line.as_bytes().chunks(width));
        let wrapped = String::from_iter(rows.map(|row| format!("{}\n", str::from_utf8(row).unwrap())));
        assert_eq!(summaries(&explain(&wrapped)), summaries(&explain(CRASH)), "{wrapped}");
    }
}

#[test]
fn a_log_cut_anywhere_is_explained_or_refused() {
    for end in 0..CRASH.len() {
        for part in [&CRASH[..end], &CRASH[end..]] {
            let findings = crate::dumps::explain_in_process(part.as_bytes()).map_or(0, |it| it.findings.len());
            assert!(findings > 0 || !part.contains("crash detected in cdsp: type"), "{part}");
        }
    }
}
