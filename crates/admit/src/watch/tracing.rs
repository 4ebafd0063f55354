//! A gate's `tracing` events.

use super::Event;

pub(crate) fn emit(gate: &str, event: Event) {
    match event {
        Event::Waited { length, admitted } => {
            let seconds = length.as_secs_f64();
            tracing::debug!(target: "admit", gate, seconds, admitted, "waited");
        }
        Event::Refused(refusal) => {
            let (reason, key_limited) = (refusal.reason().as_str(), refusal.key_limited());
            tracing::debug!(target: "admit", gate, reason, key_limited, "refused");
        }
        Event::Resized { old, new } => tracing::info!(target: "admit", gate, old, new, "resized"),
        Event::Adapted { old, new } => tracing::debug!(target: "admit", gate, old, new, "adapted"),
        Event::Paused { of_key, length } => {
            let seconds = length.map(|length| length.as_secs_f64());
            tracing::info!(target: "admit", gate, of_key, seconds, "paused");
        }
        Event::Resumed { of_key } => tracing::info!(target: "admit", gate, of_key, "resumed"),
        Event::Closed => tracing::info!(target: "admit", gate, "closed"),
    }
}
