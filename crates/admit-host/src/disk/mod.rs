//! The files of a gate, as `docs/formats.md` describes them. Nothing here decides who may enter.

pub(crate) mod budgets;
mod checksum;
mod clock;
mod dir;
mod index;
mod last_settings;
mod listing;
mod lock_file;
pub(crate) mod migration;
mod note;
mod ownership;
mod packed;
mod path;
pub(crate) mod pipe;
pub(crate) mod receipt;
mod record;
pub(crate) mod root;
pub(crate) mod settings;
pub(crate) mod slots;

pub(crate) use self::{
    budgets::Budgets,
    clock::Clock,
    dir::{GateDir, LOCK, is_same_file},
    index::Index,
    listing::Listing,
    lock_file::{CROWDED_LENGTH, Header},
    note::Note,
    path::GatePath,
    record::Record,
};
