//! End-to-end tests: commands.
