//! Gates on Redis, or the failure of a build that has none.

use std::time::Duration;

pub(crate) use store::{names, open};

/// What only a gate on Redis needs to be told.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) lease: Option<Duration>,
    pub(crate) response_timeout: Option<Duration>,
    pub(crate) replicas: usize,
}

#[cfg(feature = "redis")]
mod store {
    use admit::scope::{Call, Change, SharedGate};
    use admit_redis::ClusterGate;

    use super::Options;

    pub(crate) fn open(
        name: String,
        asked: Change,
        url: String,
        options: Options,
    ) -> Call<SharedGate> {
        let mut builder = ClusterGate::builder(name).settings(asked).replicas(options.replicas);
        if let Some(lease) = options.lease {
            builder = builder.lease(lease);
        }
        if let Some(timeout) = options.response_timeout {
            builder = builder.response_timeout(timeout);
        }
        Call::new(async |timeout| builder.connect(url).within(timeout).await.map(SharedGate::new))
    }

    pub(crate) fn names(url: &str) -> Call<Vec<String>> {
        ClusterGate::names(url)
    }
}

#[cfg(not(feature = "redis"))]
mod store {
    use admit::scope::{Call, Change, Failure, FailureKind, SharedGate};

    fn missing<T: Send + 'static>() -> Call<T> {
        let message = "a gate on Redis needs the feature `redis` of admit-open; turn it on";
        Call::new(async move |_| Err(Failure::new(FailureKind::Unsupported, message)))
    }

    pub(crate) fn open(_: String, _: Change, _: String, _: super::Options) -> Call<SharedGate> {
        missing()
    }

    pub(crate) fn names(_: &str) -> Call<Vec<String>> {
        missing()
    }
}
