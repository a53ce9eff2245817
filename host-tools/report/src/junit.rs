//! One job as a JUnit report, in the form of Ant's schema, which CI services read.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::printable;

const SUITE: &str = "stallscope";

/// The report's one test case.
#[derive(Debug, Default)]
pub struct Case {
    pub name: String,
    pub host: String,
    /// RFC 3339 in UTC.
    pub started: String,
    pub seconds: f64,
    pub problem: Option<Problem>,
    pub properties: Vec<(&'static str, String)>,
    pub output: String,
}

#[derive(Debug, Default)]
pub struct Problem {
    /// The job could not be run at all, as opposed to running and failing.
    pub is_error: bool,
    pub kind: String,
    pub message: String,
    pub details: String,
}

pub fn write(out: impl Write, case: &Case) -> io::Result<()> {
    let count =
        |is_error: bool| if case.problem.as_ref().is_some_and(|it| it.is_error == is_error) { "1" } else { "0" };
    let (seconds, host) = (format!("{:.3}", case.seconds), printable(&case.host));
    let totals =
        [("name", SUITE), ("tests", "1"), ("failures", count(false)), ("errors", count(true)), ("time", &seconds)];
    // The schema takes no time zone.
    let place = [("hostname", &*host), ("timestamp", case.started.trim_end_matches('Z'))];
    let mut xml = Writer::new_with_indent(out, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals).with_attributes(place);
        suite.write_inner_content(|xml| write_suite(xml, case, &seconds)).map(drop)
    })?;
    writeln!(xml.into_inner())
}

fn write_suite(xml: &mut Writer<impl Write>, case: &Case, seconds: &str) -> io::Result<()> {
    xml.create_element("properties").write_inner_content(|xml| {
        case.properties.iter().try_for_each(|(name, value)| {
            let attributes = [("name", *name), ("value", &printable(value))];
            xml.create_element("property").with_attributes(attributes).write_empty().map(drop)
        })
    })?;
    let attributes = [("classname", SUITE), ("name", &printable(&case.name)), ("time", seconds)];
    let element = xml.create_element("testcase").with_attributes(attributes);
    match &case.problem {
        None => element.write_empty(),
        Some(problem) => element.write_inner_content(|xml| {
            let attributes = [("type", &*printable(&problem.kind)), ("message", &printable(&problem.message))];
            let element = xml.create_element(if problem.is_error { "error" } else { "failure" });
            element.with_attributes(attributes).write_text_content(BytesText::new(&lines(&problem.details))).map(drop)
        }),
    }?;
    xml.create_element("system-out").write_text_content(BytesText::new(&lines(&case.output)))?;
    xml.create_element("system-err").write_empty().map(drop)
}

fn lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}
