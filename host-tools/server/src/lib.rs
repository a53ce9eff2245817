//! The remote analyzer.
