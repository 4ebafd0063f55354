//! What the subcommands need of Linux. `portable.rs` takes its place on other systems.

mod arguments;
mod screen;
pub(crate) mod signals;
pub(crate) mod vfork;
mod waiting;

use std::{ffi::OsString, io::stdin, os::fd::AsFd};

pub(crate) use admit_host::{MAX_TICKETS, find_dir};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    unistd::{Uid, User},
};

pub(crate) use self::{
    screen::{Screen, is_foreground},
    signals::{block_fatal, without_signals},
    waiting::until_signal,
};

/// Sets this process up, before it starts any thread.
pub(crate) fn prepare(arguments: &[OsString]) {
    arguments::hide_passwords(arguments);
    signals::exit_on_signals_if_first_process();
    signals::fail_writes_past_the_size_limit();
}

/// The name of the effective user, or its number if it has none.
pub(crate) fn user_name() -> Result<String, String> {
    let id = Uid::effective();
    match User::from_uid(id) {
        Ok(Some(user)) => Ok(user.name),
        // A container may have no user database.
        Ok(None) | Err(Errno::ENOENT) => Ok(id.to_string()),
        Err(error) => Err(format!("cannot look up the name of user {id}: {error}; give --key")),
    }
}

/// Whether standard input has no writer left. A file or `/dev/null` never has one, and unlike a
/// pipe or a terminal it can seek.
pub(crate) fn is_input_closed() -> bool {
    let input = stdin();
    let mut fds = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    let has_hung_up = poll(&mut fds, PollTimeout::ZERO).is_ok()
        && fds[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP));
    has_hung_up || nix::unistd::lseek(&input, 0, nix::unistd::Whence::SeekCur).is_ok()
}
