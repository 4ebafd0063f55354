//! The stored settings of a shared gate, and changes to them.
//!
//! All of it is pure: a store supplies the time, in microseconds of its own clock, and keeps the
//! text.

mod change;
mod encoding;
mod merge;
mod origin;
mod value;

pub use self::{
    change::{Change, KeyChange, Pause},
    origin::{Cause, Unapplied},
    value::{History, KeyBy, Settings},
};
