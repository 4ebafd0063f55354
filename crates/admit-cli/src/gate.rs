//! A gate of any scope, as the subcommands see it.

use std::time::Duration;

use admit_host::{Error, Failure, HostGate, Status};

use crate::args::Scope;

#[derive(Clone)]
pub(crate) enum Gate {
    Host(HostGate),
}

pub(crate) enum Permit {
    Host(admit_host::Permit),
}

/// What a job asks of its gate.
pub(crate) struct Ask<'a> {
    pub(crate) weight: usize,
    pub(crate) key: Option<&'a str>,
    pub(crate) label: &'a str,
    /// `None` is not to wait at all.
    pub(crate) timeout: Option<Duration>,
}

/// Makes the same call on a gate of any scope.
macro_rules! call {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        match $self {
            Gate::Host(gate) => gate.$method($($argument),*),
        }
    };
}

impl Gate {
    /// With a limit, a gate that does not exist is created.
    pub(crate) fn find(
        scope: &Scope,
        name: &str,
        limit: Option<usize>,
        per_key: Option<usize>,
    ) -> Result<Self, Failure> {
        let mut builder = HostGate::builder(name).per_key(per_key.unwrap_or(admit::UNLIMITED));
        if let Some(limit) = limit {
            builder = builder.limit(limit);
        }
        if let Some(dir) = &scope.dir {
            builder = builder.dir(dir);
        }
        builder.build().map(Self::Host)
    }

    pub(crate) fn names(scope: &Scope) -> Result<Vec<String>, Failure> {
        HostGate::names(scope.dir.as_deref())
    }

    /// Tells this gate from others of its name.
    pub(crate) fn identity(&self) -> String {
        match self {
            Self::Host(gate) => {
                use std::os::unix::fs::MetadataExt;
                let file = std::fs::metadata(gate.path()).map(|found| (found.dev(), found.ino()));
                file.map(|(device, inode)| format!("{device}.{inode}")).unwrap_or_default()
            }
        }
    }

    pub(crate) fn acquire(&self, ask: &Ask<'_>) -> Result<Permit, Error> {
        macro_rules! acquire {
            ($gate:ident) => {{
                let request = ask.key.map_or_else(|| $gate.acquire(), |key| $gate.acquire_for(key));
                let request = request.weight(ask.weight).label(ask.label);
                match ask.timeout {
                    Some(timeout) => request.timeout(timeout).blocking(),
                    None => request.now(),
                }
            }};
        }
        match self {
            Self::Host(gate) => acquire!(gate).map(Permit::Host),
        }
    }

    pub(crate) fn limit(&self) -> Result<usize, Failure> {
        call!(self.limit())
    }

    pub(crate) fn per_key(&self) -> Result<usize, Failure> {
        call!(self.per_key())
    }

    pub(crate) fn status(&self) -> Result<Status, Failure> {
        call!(self.status())
    }

    pub(crate) fn set_limit(&self, limit: usize) -> Result<(), Failure> {
        call!(self.set_limit(limit))
    }

    pub(crate) fn set_per_key(&self, cap: usize) -> Result<(), Failure> {
        call!(self.set_per_key(cap))
    }

    pub(crate) fn close(&self) -> Result<(), Failure> {
        call!(self.close())
    }

    pub(crate) fn open(&self) -> Result<(), Failure> {
        call!(self.open())
    }

    pub(crate) fn evict(&self, ticket: u64) -> Result<bool, Failure> {
        call!(self.evict(ticket))
    }

    pub(crate) fn remove(&self) -> Result<(), Failure> {
        call!(self.remove())
    }

    pub(crate) fn drained(&self) -> admit_host::Drain {
        match self {
            Self::Host(gate) => gate.drained(),
        }
    }
}

impl Permit {
    pub(crate) fn ticket(&self) -> u64 {
        match self {
            Self::Host(permit) => permit.ticket(),
        }
    }
}
