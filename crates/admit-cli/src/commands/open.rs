//! `admit open`.

use crate::{args::scope::Scope, exit::Result, gates};

pub(super) fn open(scope: &Scope, name: &str) -> Result {
    gates::ask(gates::find(scope, name)?.open())?;
    Ok(0.into())
}
