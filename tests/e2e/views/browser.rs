//! Headless Chromium, with every host but loopback out of its reach.
//!
//! It is found on the path, or named by the variable `CHROMIUM`.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

#[derive(Clone, Copy, Default)]
pub struct Browser {
    pub dark: bool,
}

/// What loading a page gave.
pub struct Page {
    /// The document as Chromium parsed it, serialised again.
    pub dom: String,
    /// Its console, where a refused script or resource is named.
    pub console: Vec<String>,
}

impl Page {
    /// How many elements have this tag. Text never holds a raw `<`, since it is serialised as `&lt;`.
    pub fn count(&self, tag: &str) -> usize {
        [' ', '>'].iter().map(|end| self.dom.matches(&format!("<{tag}{end}")).count()).sum()
    }

    /// What a reader sees, with single spaces.
    pub fn text(&self) -> String {
        let body = self.dom.split_once("<body").map_or("", |(_, body)| body);
        let text: String =
            body.split('<').filter_map(|part| Some(part.split_once('>')?.1)).flat_map(|text| [text, " "]).collect();
        let text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Browser {
    /// `url` is `file:` or on 127.0.0.1.
    pub fn load(self, url: &str) -> Page {
        self.run(url, &[])
    }

    /// Also leaves a picture of the top of the page, 1200 by 1100 pixels, in a file that ends with `.png`.
    pub fn screenshot(self, url: &str, png: &Path) -> Page {
        let page = self.run(url, &[format!("--screenshot={}", png.display())]);
        assert!(std::fs::read(png).is_ok_and(|bytes| bytes.starts_with(b"\x89PNG")), "there is no picture of {url}");
        page
    }

    /// A page that refreshes itself may do so while it is being read, which Chromium takes for a failure.
    fn run(self, url: &str, more: &[String]) -> Page {
        let loaded = self.try_load(url, more).or_else(|_| self.try_load(url, more));
        loaded.unwrap_or_else(|log| panic!("Chromium could not load {url}:\n{log}"))
    }

    /// The error is Chromium's log.
    pub fn try_load(self, url: &str, more: &[String]) -> Result<Page, String> {
        let host = url.split('/').nth(2).and_then(|authority| authority.rsplit('@').next()).unwrap_or_default();
        assert!(url.starts_with("file:") || host.starts_with("127.0.0.1:"), "{url} is not on this machine");
        let profile = tempfile::tempdir().unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let output = Command::new(std::env::var_os("CHROMIUM").unwrap_or(OsString::from("chromium")))
            .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"])
            .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!self.dark)))
            // It refuses to start as root with its sandbox.
            .args(is_root.then_some("--no-sandbox"))
            .args(["--enable-logging=stderr", "--hide-scrollbars", "--window-size=1200,1100", "--dump-dom"])
            .args(more)
            .arg(url)
            .stdin(Stdio::null())
            .output()
            .expect("this test needs Chromium");
        let (dom, log) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        if !output.status.success() || !dom.contains("<body") {
            return Err(log.into_owned());
        }
        let console = log.lines().filter(|line| line.contains(":CONSOLE")).map(str::to_owned).collect();
        Ok(Page { dom: dom.into_owned(), console })
    }
}
