//! Commands that run on an incident.
