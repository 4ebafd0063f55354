//! `admit man`.

use std::io::{Write, stdout};

pub(super) fn man() -> crate::exit::Result {
    stdout().write_all(include_bytes!("../../admit.1"))?;
    Ok(0.into())
}
