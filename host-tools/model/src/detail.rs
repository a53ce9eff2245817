//! A closer look at the units that stand at one PC: their registers and their code.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Address;
use crate::graph::Graph;
use crate::id::UnitId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Detail {
    /// What holds them there, in words.
    pub waits_for: Option<String>,
    /// How many are in each state, such as `halted`.
    pub states: BTreeMap<String, usize>,
    /// The commonest value of each register.
    pub registers: Vec<Reading>,
    /// The few that differ from the rest, in words.
    pub odd: Vec<String>,
    pub code: Vec<CodeLine>,
    /// What a reader of the code should know: hazards, and what could not be checked.
    pub remarks: Vec<String>,
}

/// A register's raw value, and what it decodes to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Reading {
    pub name: String,
    pub value: Address,
    /// How many of the units hold this value.
    pub count: usize,
    /// Empty for a plain number, and where the layout is unknown.
    pub fields: BTreeMap<String, u32>,
    /// The fields that are not zero, in words.
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CodeLine {
    pub pc: Address,
    /// In hexadecimal. Empty when a dump gave only the text.
    pub words: String,
    pub text: String,
    /// Code before the window could affect it, so it is neither clean nor at fault.
    pub unchecked: bool,
}

/// The code behind a verdict: where each unit stands in it, and what depends on what.
#[derive(Debug, Default)]
pub struct Annotated {
    /// Whose code the graph is of.
    pub subject: String,
    pub graph: Graph,
    pub listings: Vec<Listing>,
}

#[derive(Debug, Default)]
pub struct Listing {
    /// The unit, or the first of several.
    pub unit: UnitId,
    pub count: usize,
    pub source: Option<String>,
    pub lines: Vec<AnnotatedLine>,
    /// Of waves: their registers, and remarks.
    pub detail: Option<Detail>,
}

#[derive(Debug, Default)]
pub struct AnnotatedLine {
    pub code: CodeLine,
    /// Code before it is left out.
    pub follows_gap: bool,
    /// The unit was seen here.
    pub is_current: bool,
    /// It should have released another unit, and has not.
    pub is_unmet: bool,
    pub notes: Vec<String>,
}
