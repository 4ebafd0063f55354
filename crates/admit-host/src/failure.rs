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
        _ => format!("{remedy}, or choose another directory with ADMIT_DIR"),
    };
    let message = format!("cannot {action} {path:?}: {error}; {remedy}");
    Failure::new(FailureKind::Unavailable, message).with_outage(!is_denied).with_source(error)
}

/// Whether a failure came from a lack of permission.
pub(crate) fn is_denied(failure: &Failure) -> bool {
    failure.source().and_then(|source| source.downcast_ref()).is_some_and(lacks_permission)
}

fn lacks_permission(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}
