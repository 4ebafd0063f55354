//! The files of a gate, as `docs/formats.md` describes them. Nothing here decides who may enter.

mod checksum;
pub(crate) mod dir;
pub(crate) mod index;
pub(crate) mod listing;
pub(crate) mod lock_file;
pub(crate) mod migration;
pub(crate) mod note;
mod ownership;
pub(crate) mod path;
pub(crate) mod pipe;
pub(crate) mod record;
pub(crate) mod root;
pub(crate) mod settings;
pub(crate) mod slots;
