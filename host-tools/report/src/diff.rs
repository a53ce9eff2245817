//! What differs between two recordings, as text.
