//! How to make a gate: once at first, and again in each child of `fork`.

use std::collections::BTreeMap;

use admit::{
    Clock, UNLIMITED,
    scope::{Change, Failure, FailureKind, KeyChange},
};
use admit_open::Address;
use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::{self, Value, count, flag, text, time},
    errors,
    scope::{Scope, concerns_keys},
    settings::Keywords,
};

#[pyclass(frozen, module = "admit._native")]
#[derive(Clone)]
pub(crate) struct Recipe {
    kind: Kind,
    pub(crate) stops_when_lost: bool,
}

#[derive(Clone)]
enum Kind {
    /// With the cap for each key, if the gate has keys.
    InProcess(admit::Builder, Option<usize>, Overrides),
    Shared(admit_open::Builder, Address),
}

/// What an in-process gate's setters have set. A child cannot read that from the inherited gate.
#[derive(Clone, Default)]
struct Overrides {
    of_gate: Change,
    of_keys: BTreeMap<String, KeyChange>,
}

#[pymethods]
impl Recipe {
    #[staticmethod]
    #[pyo3(signature = (**keywords))]
    fn in_process(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let keywords = Keywords(keywords);
        let change = keywords.change()?;
        let per_key = concerns_keys(&change).then(|| change.per_key.unwrap_or(UNLIMITED));
        let Change { limit, max_waiting, rates, .. } = change;
        let mut builder = admit::Gate::builder(limit.unwrap_or(UNLIMITED))
            .max_waiting(max_waiting.unwrap_or(UNLIMITED))
            .floor(keywords.given("floor", count)?.unwrap_or(0))
            .ceiling(keywords.given("ceiling", count)?.unwrap_or(UNLIMITED))
            .clock(Clock::System);
        for rate in rates.unwrap_or_default() {
            builder = builder.rate(rate);
        }
        if let Some(name) = keywords.given("name", text)? {
            builder = builder.name(name);
        }
        if keywords.given("adaptive", flag)? == Some(true) {
            builder = builder.adaptive();
        }
        Ok(Self {
            kind: Kind::InProcess(builder, per_key, Overrides::default()),
            stops_when_lost: true,
        })
    }

    #[staticmethod]
    #[pyo3(signature = (address, name, **keywords))]
    fn shared(
        address: &Value<'_>,
        name: &Value<'_>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let (address, keywords) = (text("address", address)?.parse(), Keywords(keywords));
        let address = address.map_err(|it: Failure| errors::of(name.py(), it.into()))?;
        let change = keywords.change()?;
        let is_declaration = change != Change::default();
        // The last reference to a gate may go on an event loop's thread, which must not wait.
        let mut builder = admit_open::builder(text("name", name)?)
            .settings(Change { is_declaration, ..change })
            .replicas(keywords.given("replicas", count)?.unwrap_or(0))
            .wait_on_drop(false);
        if let Some(lease) = keywords.given("lease", time)? {
            builder = builder.lease(lease);
        }
        if let Some(timeout) = keywords.given("response_timeout", time)? {
            builder = builder.response_timeout(timeout);
        }
        let stops_when_lost = keywords.given("on_lost", arguments::on_lost)?.unwrap_or(true);
        Ok(Self { kind: Kind::Shared(builder, address), stops_when_lost })
    }
}

impl Recipe {
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.kind, Kind::Shared(..))
    }

    /// It needs no server, but it may create a host gate's directory.
    pub(crate) fn make(self) -> Result<Scope, Failure> {
        match self.kind {
            Kind::InProcess(builder, per_key, Overrides { of_gate, of_keys }) => {
                let invalid = |error: _| Failure::new(FailureKind::Invalid, format!("{error}"));
                let scope = match per_key {
                    Some(cap) => Scope::Keyed(builder.per_key(cap).build().map_err(invalid)?),
                    None => Scope::Plain(builder.build().map_err(invalid)?),
                };
                for change in of_keys.into_values().map(Change::from).chain([of_gate]) {
                    drop(scope.change(change)?);
                }
                Ok(scope)
            }
            Kind::Shared(builder, address) => builder.open_lazy(address).map(Scope::Shared),
        }
    }

    /// Keeps the settings in `change` for a child. A pause or a close is no setting.
    pub(crate) fn remember(&mut self, change: &Change) {
        let Kind::InProcess(_, _, Overrides { of_gate, of_keys }) = &mut self.kind else { return };
        of_gate.limit = change.limit.or(of_gate.limit);
        of_gate.per_key = change.per_key.or(of_gate.per_key);
        of_gate.rates = change.rates.clone().or(of_gate.rates.take());
        if let Some(KeyChange { key, limit, share, .. }) = &change.key {
            let old = of_keys.remove(key).unwrap_or_default();
            let limit = limit.or(old.limit).filter(Option::is_some);
            let share = share.or(old.share).filter(|&share| share > 1);
            if limit.is_some() || share.is_some() {
                of_keys.insert(key.clone(), KeyChange { key: key.clone(), limit, share, ..old });
            }
        }
    }
}
