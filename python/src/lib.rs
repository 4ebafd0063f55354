//! The extension module `admit._native`.
//!
//! Every rule is in the Rust crates. This module turns Python's arguments into theirs, and lets
//! Python's threads and event loops wait for their futures. It keeps three rules of its own:
//!
//! - No waker calls Python, and no thread of Rust's owns a Python object; see `inbox.rs`.
//! - The GIL guards its state, so none is in use when Python forks; see `gil_cell.rs`.
//! - What a child of `fork` inherits is neither used nor dropped there; see `fork.rs`.

mod arguments;
mod asking;
mod asyncio;
mod block;
mod blocking;
mod errors;
mod fork;
mod gate;
mod gil_cell;
mod handle;
mod http;
mod inbox;
mod interpreter;
mod open_blocks;
mod pending;
mod permit;
mod ready;
mod recipe;
mod request;
mod scope;
mod settings;

use pyo3::prelude::*;

/// Gives up all leases of this process, and waits briefly until the servers have been told.
#[pyfunction]
fn release_all(py: Python<'_>) {
    py.detach(admit_open::release_all);
}

#[pymodule(gil_used = true, name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    fork::count_forks()?;
    interpreter::start(module.py(), at_exit)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("HTTP_TIMEOUT", admit::http::TIMEOUT.as_secs_f64())?;
    module.add_class::<gate::Gate>()?;
    module.add_class::<http::Rejections>()?;
    module.add_class::<inbox::Inbox>()?;
    module.add_class::<pending::Pending>()?;
    module.add_class::<permit::Permit>()?;
    module.add_class::<recipe::Recipe>()?;
    module.add_class::<request::Request>()?;
    module.add_function(wrap_pyfunction!(blocking::block, module)?)?;
    module.add_function(wrap_pyfunction!(release_all, module)?)
}

/// Runs once no Python thread can, so no daemon thread works on without its permit.
extern "C" fn at_exit() {
    admit_open::release_all();
}
