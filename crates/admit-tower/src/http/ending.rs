//! What the end of a request says of the server's load, for an adaptive gate.

use admit::{Outcome, Refusal, scope::Failure};
use http::response::Parts;

use crate::classify::TONIC_TIMEOUT;

/// How an admitted request ended, for [`HttpLayer::classify`](crate::HttpLayer::classify).
///
/// ```
/// use admit::{Gate, Outcome};
///
/// // In a client, a 429 means "slow down".
/// let gate = Gate::builder(20).adaptive().build()?;
/// let layer = admit_tower::HttpLayer::new(gate).classify(|ending| {
///     match ending.head() {
///         Some(head) if head.status == 429 => Some(Outcome::Overload),
///         _ => ending.default_outcome(),
///     }
/// });
/// # Ok::<(), admit::ConfigError>(())
/// ```
#[derive(Debug)]
pub struct Ending<'a> {
    pub(super) head: Option<&'a Parts>,
    /// What the error or the drop means, if there is no head.
    pub(super) without_head: Option<Outcome>,
    pub(super) grpc: bool,
}

impl Ending<'_> {
    /// The response's head. There is none if the inner service failed or the request was dropped.
    pub fn head(&self) -> Option<&Parts> {
        self.head
    }

    /// Whether it was dropped at its deadline, as tonic does at a `grpc-timeout`, or at the layer's
    /// [outer timeout](crate::HttpLayer::outer_timeout), or failed with the error of a timeout
    /// layer.
    ///
    /// Callers choose their deadlines, so one with under 100 ms left at admission does not count.
    pub fn timed_out(&self) -> bool {
        self.without_head == Some(Outcome::Overload)
    }

    /// What a layer records unless it is told otherwise.
    ///
    /// - `Success`: a status below 400, with no gRPC status in the head or with `OK`.
    /// - `Overload`: 408, 503 or 504, or it [timed out](Self::timed_out). For gRPC, that is
    ///   `DEADLINE_EXCEEDED`, `UNAVAILABLE`, or the `CANCELLED` of tonic's timeouts.
    /// - `Abandoned`: it was dropped, or failed with an error that is not boxed, and the layer
    ///   knows of no timeout. For gRPC, that is any other `CANCELLED`.
    /// - Nothing: any other status or error, or an inner layer's refusal or failure.
    ///
    /// A 429 is left out because a server gives it for one caller's excess.
    pub fn default_outcome(&self) -> Option<Outcome> {
        if self.head.is_none() {
            return self.without_head;
        }
        // An inner gate's refusal or failure is about that gate, and not about this server's load.
        let head = self.head.filter(|head| {
            head.extensions.get::<Refusal>().is_none() && head.extensions.get::<Failure>().is_none()
        })?;
        // A call that fails at once has its status in the head. Any other has it in the trailers.
        let grpc = self.grpc.then(|| head.headers.get("grpc-status")).flatten();
        let by_status = admit::http::outcome(head.status.as_u16());
        match (by_status, grpc.map(|status| status.as_bytes())) {
            (Some(Outcome::Overload), _) | (_, None | Some(b"0")) => by_status,
            // DEADLINE_EXCEEDED and UNAVAILABLE.
            (_, Some(b"4" | b"14")) => Some(Outcome::Overload),
            (_, Some(b"1")) if is_tonic_timeout(head) => Some(Outcome::Overload),
            (_, Some(b"1")) => Some(Outcome::Abandoned),
            _ => None,
        }
    }
}

fn is_tonic_timeout(head: &Parts) -> bool {
    let message = head.headers.get("grpc-message").and_then(|text| text.to_str().ok());
    message.is_some_and(|text| text.replace("%20", " ") == TONIC_TIMEOUT)
}
