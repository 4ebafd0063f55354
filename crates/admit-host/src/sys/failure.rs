//! An error of the file system, as a [`Failure`] that names the remedy.

use std::{
    error::Error,
    io::{self, ErrorKind},
    path::Path,
};

use rustix::io::Errno;

use crate::{Failure, FailureKind};

pub(crate) fn io_failure(action: &str, path: &Path, error: impl Into<io::Error>) -> Failure {
    let error: io::Error = error.into();
    let is_denied = lacks_permission(&error);
    let remedy = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
        ErrorKind::FileTooLarge => "raise the limit on the size of files, as with `ulimit -f`",
        _ if is_denied && action == "read" => "make it readable",
        _ if is_denied => "make it writable",
        _ => "mend that",
    };
    let remedy = match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::NFILE) => {
            "raise the limit on open files, as with `ulimit -n`".into()
        }
        // Another directory would have other gates, and so another limit.
        _ if error.kind() == ErrorKind::PermissionDenied => {
            format!("join the directory's group, or have its owner {remedy}")
        }
        _ => format!("{remedy}, or choose another directory with ADMIT_DIR"),
    };
    let message = format!("cannot {action} {path:?}: {error}; {remedy}");
    Failure::new(FailureKind::Unavailable, message).with_outage(!is_denied).with_source(error)
}

/// Whether a failure came from a lack of permission.
pub(crate) fn is_denied(failure: &Failure) -> bool {
    cause(failure).is_some_and(lacks_permission)
}

/// Whether a failure came from a file that exists already.
pub(crate) fn is_name_taken(failure: &Failure) -> bool {
    cause(failure).is_some_and(|error| error.kind() == ErrorKind::AlreadyExists)
}

fn cause(failure: &Failure) -> Option<&io::Error> {
    failure.source()?.downcast_ref()
}

fn lacks_permission(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}
