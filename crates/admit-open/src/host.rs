//! Gates in a directory, or the failure of a build that has none.

pub(crate) use store::{names, open};

#[cfg(all(feature = "host", target_os = "linux"))]
mod store {
    use std::path::{Path, PathBuf};

    use admit::scope::{Call, Change, List, SharedGate};
    use admit_host::{HostGate, HostStore};

    pub(crate) fn open(name: String, asked: Change, dir: Option<PathBuf>) -> Call<SharedGate> {
        let mut builder = HostGate::builder(name).settings(asked);
        if let Some(dir) = dir {
            builder = builder.dir(dir);
        }
        Call::new(async |_| builder.build().map(SharedGate::new))
    }

    pub(crate) fn names(dir: Option<&Path>) -> Call<Vec<String>> {
        HostStore::names(dir)
    }
}

#[cfg(not(all(feature = "host", target_os = "linux")))]
mod store {
    use std::path::{Path, PathBuf};

    use admit::scope::{Call, Change, Failure, FailureKind, SharedGate};

    fn missing<T: Send + 'static>() -> Call<T> {
        let message = match cfg!(target_os = "linux") {
            true => "a host gate needs the feature `host` of admit-open; turn it on",
            false => "a host gate needs Linux; on this system, use a gate on Redis",
        };
        Call::new(async move |_| Err(Failure::new(FailureKind::Unsupported, message)))
    }

    pub(crate) fn open(_: String, _: Change, _: Option<PathBuf>) -> Call<SharedGate> {
        missing()
    }

    pub(crate) fn names(_: Option<&Path>) -> Call<Vec<String>> {
        missing()
    }
}
