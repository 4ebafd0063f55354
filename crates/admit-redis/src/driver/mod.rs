//! What joins a session to a server: the thread, the task, and the connection that it keeps.

mod connection;
mod connector;
mod handle;
pub(crate) mod runtime;
mod task;
mod tasks;

pub(crate) use self::handle::{Handle, gone};
pub use self::tasks::release_all;
