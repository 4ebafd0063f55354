//! `admit hold`, through which a program in any language can use a gate.

use std::{
    io::{self, IsTerminal, Write, stdin, stdout},
    process::ExitCode,
    thread,
};

use admit::scope::{SharedGate, StorePermit, Terms};
use futures_lite::FutureExt;
use serde_json::json;

use crate::{
    args::{Request, scope::Scope},
    exit::Result,
    gates::{self, flush},
    output::messages::notice,
    request::{self, Admitted, Purpose, wait},
    sys::{self, until_signal},
};

pub(crate) fn hold(scope: &Scope, options: &Request) -> Result {
    let (name, mut input_closed) = (&options.name, Box::pin(watch_input()?));
    let wait = |gate: &SharedGate, mut terms: Terms| {
        // Without this, the answer to `admit hold </dev/null` would be a race.
        if sys::is_input_closed() {
            terms.no_wait = true;
            return wait::acquire_blocking(gate, terms).map(Some);
        }
        let gives_up = async {
            input_closed.as_mut().await;
            Ok(None)
        };
        let permit = until_signal(
            async { wait::acquire(gate, terms).await.map(Some) }.or(gives_up),
            || flush(gate),
        )??;
        Ok(permit.or_else(|| {
            notice(format_args!("{name}: gave up the wait, since standard input was closed"));
            None
        }))
    };
    let purpose = Purpose { label: "hold".into(), slot_env: None };
    let Admitted { gate, permit, .. } = match request::admit(scope, options, purpose, wait)? {
        Ok(admitted) => admitted,
        Err(code) => return Ok(code),
    };
    // A signal to the process group is meant for the parent, which may handle it and work on. But
    // a person who has typed the command must be able to end it with Ctrl-C.
    if !stdin().is_terminal() {
        sys::block_fatal()?;
    }
    let holding = async move {
        announce(&permit)?;
        let lost = async {
            permit.lost().await;
            Err(format!("{name}: the lease was lost: {}", gates::why_lost(&permit)))
        };
        let done = async {
            input_closed.await;
            Ok(())
        };
        lost.or(done).await?;
        gates::release(permit);
        Ok(())
    };
    let held: Result<()> = until_signal(holding, || flush(&gate))?;
    held.map(|()| ExitCode::SUCCESS)
}

fn announce(permit: &StorePermit) -> io::Result<()> {
    let line = json!({
        "ticket": permit.ticket(), "weight": permit.weight(),
        "slots": permit.slots(), "token": permit.token(),
    });
    writeln!(stdout(), "{line}")
}

/// Completes when standard input ends. What comes before that is thrown away.
fn watch_input() -> io::Result<impl Future<Output = ()>> {
    let (ended, end) = oneshot::async_channel::<()>();
    let read = move || {
        let _ = io::copy(&mut stdin(), &mut io::sink());
        drop(ended);
    };
    sys::without_signals(|| thread::Builder::new().spawn(read)).map(|_| async { _ = end.await })
}
