//! End-to-end tests: jobs.
