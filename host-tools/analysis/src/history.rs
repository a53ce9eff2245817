//! How a device went over time.
