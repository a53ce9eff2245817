use stallscope_test_support::stallscope;

use crate::rigs::{Fpga, Scratch, run};

#[test]
fn each_mistake_is_named_with_its_file_its_line_and_the_way_out() {
    let window = "[[window]]\npath = \"x\"\nregisters = [{ name = \"done\", offset = 0 }]\n";
    for (text, line, hint) in [
        ("# comment\nstall_afer = \"1s\"", 2, "did you mean `stall_after`"),
        ("profile = \"ful\"", 1, "did you mean `full`"),
        ("[storage]\n\nhistory = 5", 3, "did you mean `history_size`"),
        ("[window]\npath = \"x\"", 1, "two brackets"),
        (&format!("{window}name = \"window1\"\n{window}"), 4, "a window without one"),
        ("[[windows]]", 1, "did you mean `window`"),
        ("stall_after = \"soon\"", 1, "write it like \"10s\""),
        ("stall_after = 0", 1, "at least 10ms"),
        ("profile = ", 1, "quoted"),
        (&window.replace("offset", "ofset"), 3, "did you mean `offset`"),
        (&window.replace("0 }", "0, bits = 33 }"), 3, "1 to 32 bits"),
        (&format!("{window}rate_hz = 0"), 4, "rate_hz must be"),
        (
            &format!("{window}queues = [{{ name = \"q\", produced = \"don\", consumed = \"done\" }}]"),
            4,
            "did you mean \"done\"",
        ),
        (&format!("{window}name = \"a\"\n{window}name = \"a\""), 8, "already a window named"),
        ("[tenstorrent]\nlayout = \"0.99\"", 2, "the nearest are"),
        ("[tenstorrent]\ntiles = [\"1\"]", 2, "like \"1,2\""),
        ("[tenstorrent]\ngroups = [\"pc_buf\"]", 2, "set debug_bus = true"),
        ("read_only = true\n[tenstorrent]\ndebug_bus = true", 3, "read_only = true forbids"),
    ] {
        let scratch = Scratch::new();
        let path = scratch.write("wrong.toml", text);
        let error =
            stallscope!("agent", "--config", path, "--dir", scratch.dir(), "--sysroot", scratch.path("sysroot"))
                .exits(1)
                .stderr;
        assert!(error.contains(&format!("wrong.toml: line {line},")) && error.contains(hint), "{text}\n{error}");
        assert!(!scratch.dir().exists());
    }
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    for stall_after in ["\"2s\"", "\"2 s\"", "\"2000ms\"", "2", "2.0", "\"2\""] {
        let scratch = Scratch::new();
        let fpga = Fpga::new(&scratch, "fpga0");
        let uplink = "[uplink]\nurl = \"https://analyzer.example:7450\"\ntoken_file = \"/etc/stallscope/token\"";
        let text =
            format!("\u{feff}stall_after = {stall_after}\n{uplink}\n{}", fpga.config.replace("0x04", "\"0x04\""));
        let mut agent = scratch.stepped_agent(&text.replace('\n', "\r\n"));
        run(&mut agent, 2, |_| fpga.set(&[2, 1]));
        assert_eq!(agent.last_incident(), None);
        run(&mut agent, 1, |_| {});
        assert_eq!(crate::rigs::explain(&scratch.dir())["devices"][0]["queues"][0]["consumed"], 1, "{stall_after}");
    }
}
