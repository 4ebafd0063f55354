//! Tools that know nothing of gates.

mod arena;
mod batch;
mod callbacks;
#[cfg(not(all(test, admit_loom)))]
mod delay;
pub(crate) mod sync;

pub use self::callbacks::contain;
pub(crate) use self::{
    arena::{Arena, Id},
    batch::Batch,
};
