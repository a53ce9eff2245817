//! End-to-end tests: analyzer.
