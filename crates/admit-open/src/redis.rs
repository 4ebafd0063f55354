//! Gates on Redis, or the failure of a build that has none.

use std::time::Duration;

pub(crate) use store::{names, open, open_lazy, release_all};

/// What only a gate on Redis needs to be told.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) lease: Option<Duration>,
    pub(crate) response_timeout: Option<Duration>,
    pub(crate) replicas: usize,
    pub(crate) wait_on_drop: Option<bool>,
}

#[cfg(feature = "redis")]
mod store {
    use admit::scope::{Call, Change, Failure, SharedGate};
    pub(crate) use admit_redis::release_all;
    use admit_redis::{Builder, ClusterGate};

    use super::Options;

    fn builder(name: String, asked: Change, options: Options) -> Builder {
        let mut builder = ClusterGate::builder(name).settings(asked).replicas(options.replicas);
        if let Some(lease) = options.lease {
            builder = builder.lease(lease);
        }
        if let Some(timeout) = options.response_timeout {
            builder = builder.response_timeout(timeout);
        }
        if let Some(wait) = options.wait_on_drop {
            builder = builder.wait_on_drop(wait);
        }
        builder
    }

    pub(crate) fn open(
        name: String,
        asked: Change,
        url: String,
        options: Options,
    ) -> Call<SharedGate> {
        let builder = builder(name, asked, options);
        Call::new(async |timeout| builder.connect(url).within(timeout).await.map(SharedGate::new))
    }

    pub(crate) fn open_lazy(
        name: String,
        asked: Change,
        url: String,
        options: Options,
    ) -> Result<SharedGate, Failure> {
        builder(name, asked, options).connect_lazy(url).map(SharedGate::new)
    }

    pub(crate) fn names(url: &str) -> Call<Vec<String>> {
        ClusterGate::names(url)
    }
}

#[cfg(not(feature = "redis"))]
mod store {
    use admit::scope::{Call, Change, Failure, FailureKind, SharedGate};

    fn missing() -> Failure {
        let message = "a gate on Redis needs the feature `redis` of admit-open; turn it on";
        Failure::new(FailureKind::Unsupported, message)
    }

    pub(crate) fn open(_: String, _: Change, _: String, _: super::Options) -> Call<SharedGate> {
        Call::new(async |_| Err(missing()))
    }

    pub(crate) fn open_lazy(
        _: String,
        _: Change,
        _: String,
        _: super::Options,
    ) -> Result<SharedGate, Failure> {
        Err(missing())
    }

    pub(crate) fn release_all() {}

    pub(crate) fn names(_: &str) -> Call<Vec<String>> {
        Call::new(async |_| Err(missing()))
    }
}
