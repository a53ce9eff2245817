//! What differs between two recordings, or two launches.
