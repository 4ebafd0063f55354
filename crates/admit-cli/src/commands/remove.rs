//! `admit remove`.

use crate::{args::scope::Scope, exit::Result, gates};

pub(super) fn remove(scope: &Scope, name: &str) -> Result {
    gates::ask(gates::find(scope, name)?.remove())?;
    Ok(0.into())
}
