//! [`AnyGate::and`](crate::AnyGate::and).

use super::{
    AnyPermit,
    ask::{Ask, Part},
    permit::Parts,
};
use crate::{
    rate::Costs,
    scope::{Error, Failure},
};

/// The permits of a request that has yet to pass both gates. If it never does, its work never
/// starts, so its costs are given back.
struct Unused {
    /// The last one taken comes first.
    permits: [Option<AnyPermit>; 2],
    costs: Costs,
}

impl Drop for Unused {
    fn drop(&mut self) {
        for permit in self.permits.iter().flatten() {
            for (unit, _) in self.costs.iter() {
                permit.settle(unit, 0);
            }
        }
    }
}

pub(super) async fn acquire<G: Part>(first: &G, second: &G, mut ask: Ask) -> Result<Parts, Error> {
    let start = ask.clock().now();
    let first = first.acquire(ask.clone()).await?;
    ask.spend_since(start);

    let mut unused = Unused { permits: [None, None], costs: ask.terms.costs.clone() };
    let [second_permit, first_permit] = &mut unused.permits;
    let first = &*first_permit.insert(first);
    match second.acquire(ask).unless(first.lost()).await {
        Some(Ok(second)) if !first.is_lost() => {
            Ok(Parts::of([second, first_permit.take().expect("it was put there above")]))
        }
        Some(Err(Error::Refused(refusal))) => {
            Err(refusal.with_queued(refusal.queued() || first.queued()).into())
        }
        Some(Err(failure)) => Err(failure),
        answer @ (Some(Ok(_)) | None) => {
            *second_permit = answer.and_then(Result::ok);
            // The cause decides whether a fallback may admit the request.
            let cause = first.lost_cause().unwrap_or_else(Failure::lost_lease);
            let message =
                format!("the first gate's lease was lost during the wait for the second: {cause}");
            Err(Failure::new(cause.kind(), message).with_outage(cause.is_outage()).into())
        }
    }
}
