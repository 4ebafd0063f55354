//! The permit, as a handler sees it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use admit::{Outcome, Permit};
use http::Extensions;

/// A request's permit, found in its extensions. It is released when the response's body has ended
/// and every clone is gone.
///
/// Take one along into work that outlives the response, such as a WebSocket or a spawned task. It
/// stands for the permits of all the layers that the request passed. A request that bypassed them
/// all has none.
///
/// ```
/// use admit_tower::SharedPermit;
/// use axum::{Extension, http::StatusCode};
///
/// # async fn export() {}
/// async fn start_export(Extension(permit): Extension<SharedPermit>) -> StatusCode {
///     tokio::spawn(async move {
///         export().await;
///         drop(permit);
///     });
///     StatusCode::ACCEPTED
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use = "the work is counted only while a clone of this is kept"]
pub struct SharedPermit {
    held: Arc<Held>,
}

#[derive(Debug)]
struct Held {
    permit: Mutex<Permit<'static>>,
    of_outer_layer: OnceLock<SharedPermit>,
}

impl SharedPermit {
    #[inline]
    pub(super) fn attach(permit: Permit<'static>, extensions: &mut Extensions) -> Self {
        let shared = Self {
            held: Arc::new(Held { permit: Mutex::new(permit), of_outer_layer: OnceLock::new() }),
        };
        if let Some(outer) = extensions.insert(shared.clone()) {
            let _ = shared.held.of_outer_layer.set(outer);
        }
        shared
    }

    pub(super) fn record(&self, outcome: Outcome) {
        self.held.permit.lock().unwrap_or_else(PoisonError::into_inner).record(outcome);
    }
}
