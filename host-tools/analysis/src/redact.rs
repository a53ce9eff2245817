//! Takes names, paths and user data out of a recording.
