//! A login that the user's code supplies for each connection.

use std::{
    error::Error, fmt, panic::AssertUnwindSafe, pin::Pin, sync::Arc, thread, time::Duration,
};

use admit::scope::printable;
use futures_channel::oneshot;

use crate::{Failure, FailureKind, url::Login};

type Fetched = Result<(String, String), Box<dyn Error + Send + Sync>>;
type Callback = dyn Fn() -> Pin<Box<dyn Future<Output = Fetched>>> + Send + Sync;

// A panic in the callback ends only the thread that it runs on.
pub(crate) struct Credentials(AssertUnwindSafe<Arc<Callback>>);

/// Asks for a login, with one call under way at most.
pub(crate) struct Fetcher {
    credentials: Credentials,
    pending: Option<oneshot::Receiver<Fetched>>,
}

impl Credentials {
    pub(crate) fn new<F, E>(callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(String, String), E>> + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        Self(AssertUnwindSafe(Arc::new(move || {
            let fetch = callback();
            Box::pin(async move { fetch.await.map_err(Into::into) })
        })))
    }
}

impl Fetcher {
    pub(crate) fn new(credentials: Credentials) -> Self {
        Self { credentials, pending: None }
    }

    /// A call that outlasts `timeout` goes on, and the next attempt to connect waits for that one.
    pub(crate) async fn login(&mut self, timeout: Duration) -> Result<Login, Failure> {
        let pending = self.pending.get_or_insert_with(|| start(self.credentials.clone()));
        let failure = |problem: String| {
            let message = format!(
                "the callback for the Redis credentials {problem}; check where it gets them"
            );
            Failure::new(FailureKind::Unavailable, message)
        };
        let fetched = tokio::time::timeout(timeout, pending).await;
        let fetched = fetched.map_err(|_| failure(format!("gave none in {timeout:.1?}")))?;
        self.pending = None;
        match fetched {
            Ok(Ok((user, password))) => Ok(Login { user, password }),
            Ok(Err(error)) => Err(failure(format!("failed: {}", printable(&error.to_string())))),
            Err(oneshot::Canceled) => Err(failure("panicked, or got no thread".into())),
        }
    }
}

/// The callback gets a thread of its own, since it may block, and the gates' thread must go on
/// renewing.
fn start(Credentials(callback): Credentials) -> oneshot::Receiver<Fetched> {
    let ((sender, fetched), runtime) = (oneshot::channel(), tokio::runtime::Handle::current());
    let fetch = move || _ = sender.send(runtime.block_on(async { (callback.0)().await }));
    let _ = thread::Builder::new().name("admit-login".into()).spawn(fetch);
    fetched
}

impl Clone for Credentials {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(Arc::clone(&self.0)))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
