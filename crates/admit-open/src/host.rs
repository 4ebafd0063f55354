//! Gates in a directory, or the failure of a build that has none.

pub(crate) use store::{build, names};

#[cfg(all(feature = "host", target_os = "linux"))]
mod store {
    use std::path::{Path, PathBuf};

    use admit::scope::{Call, Change, Failure, List, SharedGate};
    use admit_host::{HostGate, HostStore};

    pub(crate) fn build(
        name: String,
        asked: Change,
        dir: Option<PathBuf>,
    ) -> Result<SharedGate, Failure> {
        let mut builder = HostGate::builder(name).settings(asked);
        if let Some(dir) = dir {
            builder = builder.dir(dir);
        }
        builder.build().map(SharedGate::new)
    }

    pub(crate) fn names(dir: Option<&Path>) -> Call<Vec<String>> {
        HostStore::names(dir)
    }
}

#[cfg(not(all(feature = "host", target_os = "linux")))]
mod store {
    use std::path::{Path, PathBuf};

    use admit::scope::{Call, Change, Failure, FailureKind, SharedGate};

    fn missing() -> Failure {
        let message = match cfg!(target_os = "linux") {
            true => "a host gate needs the feature `host` of admit-open; turn it on",
            false => "a host gate needs Linux; on this system, use a gate on Redis",
        };
        Failure::new(FailureKind::Unsupported, message)
    }

    pub(crate) fn build(_: String, _: Change, _: Option<PathBuf>) -> Result<SharedGate, Failure> {
        Err(missing())
    }

    pub(crate) fn names(_: Option<&Path>) -> Call<Vec<String>> {
        Call::new(async |_| Err(missing()))
    }
}
