//! What joins a session to a server: the thread, the task, and the connection that it keeps.

mod connection;
mod connector;
mod handle;
pub(crate) mod runtime;
mod task;

pub(crate) use self::handle::{Handle, gone};
