//! The screen of `top`.
