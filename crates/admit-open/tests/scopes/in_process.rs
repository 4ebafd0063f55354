//! An in-process gate as a store, so that the stores' tests can drive it. It only passes calls on.

use admit::{
    AnyGate, AnyPermit, AnyRequest, Gate, UNLIMITED,
    scope::{Change, Detail, Error, Failure, KeyChange, Pause, Status, Store, Terms, Timeout},
};

pub(crate) struct InProcess(Gate<String>);

/// The prefix keeps the empty key apart from the requests that have no key.
fn own_key(key: &str) -> String {
    format!("key {key}")
}

impl InProcess {
    pub(crate) fn new(limit: usize, max_waiting: usize) -> Self {
        let gate =
            Gate::builder(limit).max_waiting(max_waiting).per_key(UNLIMITED).build().unwrap();
        // In the other scopes, a request with no key has no cap.
        gate.set_key_limit(String::new(), Some(UNLIMITED));
        Self(gate)
    }

    fn request(&self, terms: Terms) -> AnyRequest {
        let gate = AnyGate::from(self.0.clone());
        let request =
            terms.key.map_or_else(|| gate.acquire(), |key| gate.acquire_for(own_key(&key)));
        let mut request = request.weight(terms.weight).priority(terms.priority);
        if let Some(timeout) = terms.timeout {
            request = request.timeout(timeout);
        }
        if let Some(deadline) = terms.deadline {
            request = request.deadline(deadline).min_remaining(terms.min_remaining);
        }
        if terms.no_wait { request.no_wait() } else { request }
    }
}

impl Store for InProcess {
    type Permit = AnyPermit;

    async fn acquire(&self, terms: Terms) -> Result<AnyPermit, Error> {
        self.request(terms).await
    }

    fn acquire_blocking(&self, terms: Terms) -> Result<AnyPermit, Error> {
        self.request(terms).blocking()
    }

    async fn read(&self, _: Detail, _: Timeout) -> Result<Status, Failure> {
        let mut status = Status::default();
        (status.stats, status.closed) = (self.0.stats(), self.0.is_closed());
        Ok(status)
    }

    /// An in-process gate is always fair, and its queue keeps the bound that it was built with.
    async fn change(&self, change: Change, _: Timeout) -> Result<(), Failure> {
        assert!(
            change.fair != Some(false) && change.closed != Some(false) && change.slots.is_none()
        );
        if let Some(limit) = change.limit {
            self.0.set_limit(limit);
        }
        if let Some(cap) = change.per_key {
            self.0.set_per_key(cap);
        }
        if let Some(KeyChange { key, limit, share, pause }) = change.key {
            match pause {
                Some(Pause::For(length)) => self.0.pause_key_for(own_key(&key), length),
                Some(Pause::Resume) => self.0.resume_key(own_key(&key)),
                None => {}
            }
            if let Some(cap) = limit {
                self.0.set_key_limit(own_key(&key), cap);
            }
            if let Some(share) = share {
                self.0.set_key_share(own_key(&key), share);
            }
        }
        match change.pause {
            Some(Pause::For(length)) => self.0.pause_for(length),
            Some(Pause::Resume) => self.0.resume(),
            None => {}
        }
        if change.closed.is_some() {
            self.0.close();
        }
        Ok(())
    }

    fn queued(permit: &AnyPermit) -> bool {
        permit.queued()
    }
}
