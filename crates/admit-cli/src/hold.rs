//! `admit hold`, through which a program in any language can use a gate.

use std::{
    io::{self, IsTerminal, Write, stdin, stdout},
    os::fd::AsFd,
    process::ExitCode,
    thread,
};

use admit::scope::Terms;
use futures_lite::FutureExt;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{SigSet, SigmaskHow},
};
use serde_json::json;

use crate::{
    Result,
    args::Request,
    gate::{Gate, Permit},
    nesting,
    request::{self, Purpose},
    scope::Scope,
    screen::notice,
    waiting::until_signal,
};

pub(crate) fn hold(scope: &Scope, options: &Request) -> Result {
    let mut input_closed = Box::pin(watch_input()?);
    let wait = |gate: &Gate, mut terms: Terms| {
        // Without this, the answer to `admit hold </dev/null` would be a race.
        if is_input_closed() {
            terms.no_wait = true;
            return gate.acquire_blocking(terms).map(Some);
        }
        let gives_up = async {
            input_closed.as_mut().await;
            Ok(None)
        };
        let permit = until_signal(
            async { nesting::acquire(gate, terms).await.map(Some) }.or(gives_up),
            || gate.flush(),
        )??;
        Ok(permit.or_else(|| {
            notice(format_args!(
                "{}: gave up the wait, since standard input was closed",
                options.name
            ));
            None
        }))
    };
    let purpose = Purpose { label: "hold".into(), slot_env: None };
    let (gate, permit) = match request::admit(scope, options, purpose, wait)? {
        Ok(admitted) => admitted,
        Err(code) => return Ok(code),
    };
    // A signal to the process group is meant for the parent, which may handle it and work on. But
    // a person who has typed the command must be able to end it with Ctrl-C.
    if !stdin().is_terminal() {
        crate::signals::block_fatal()?;
    }
    let holding = async move {
        announce(&permit)?;
        let lost = async {
            permit.lost().await;
            Err(format!("{}: the lease was lost: {}", options.name, permit.why_lost()))
        };
        let done = async {
            input_closed.await;
            Ok(())
        };
        lost.or(done).await?;
        permit.release();
        Ok(())
    };
    let held: Result<()> = until_signal(holding, || gate.flush())?;
    held.map(|()| ExitCode::SUCCESS)
}

fn announce(permit: &Permit) -> io::Result<()> {
    let line = json!({ "ticket": permit.ticket(), "weight": permit.weight(), "slots": permit.slots(), "token": permit.token() });
    writeln!(stdout(), "{line}")
}

/// Completes when standard input ends. What comes before that is thrown away.
fn watch_input() -> io::Result<impl Future<Output = ()>> {
    let (ended, end) = oneshot::async_channel::<()>();
    // The thread starts with every signal blocked, so that this one gets them all.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut stdin(), &mut io::sink());
        drop(ended);
    });
    mask.thread_set_mask()?;
    spawned.map(|_| async { _ = end.await })
}

/// Whether standard input has no writer left. A file or `/dev/null` never has one, and unlike a pipe or a
/// terminal it can seek.
fn is_input_closed() -> bool {
    let input = stdin();
    let mut fds = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    let has_hung_up = poll(&mut fds, PollTimeout::ZERO).is_ok()
        && fds[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP));
    has_hung_up || nix::unistd::lseek(&input, 0, nix::unistd::Whence::SeekCur).is_ok()
}
