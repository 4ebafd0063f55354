//! The directory that holds the gates.

use std::{
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use nix::unistd::{Uid, User};
use rustix::fs::Stat;

use crate::{
    Failure, FailureKind,
    sys::{failure::io_failure, mounts},
};

const ELSEWHERE: &str = "or choose another directory with ADMIT_DIR";

/// The directory of gates that a builder would use: the `chosen` one, or else `$ADMIT_DIR`, or else
/// `~/.local/state/admit`. It may not exist yet.
///
/// ```
/// let dir = std::path::Path::new("/run/gates");
/// assert_eq!(admit_host::find_dir(Some(dir))?, dir);
/// # Ok::<(), admit_host::Failure>(())
/// ```
///
/// # Errors
///
/// If the path is not allowed, or if other users could write to the default directory.
pub fn find_dir(chosen: Option<&Path>) -> Result<PathBuf, Failure> {
    match (chosen, std::env::var_os("ADMIT_DIR")) {
        // Absolute, so that a later change of working directory does not change the gate.
        (Some(dir), _) => {
            std::path::absolute(expand(dir)?).map_err(|error| io_failure("find", dir, error))
        }
        (None, Some(dir)) if dir.is_empty() => {
            Err(invalid("ADMIT_DIR is set but empty; give it a directory, or unset it".into()))
        }
        (None, Some(dir)) => match expand(dir.as_ref())? {
            dir if dir.is_absolute() => Ok(dir),
            _ => Err(invalid(format!(
                "ADMIT_DIR is {dir:?}, which would give each working directory its own gates; \
                 give its full path"
            ))),
        },
        (None, None) => {
            let dir = home()?.join(".local/state/admit");
            check_private(&dir, Uid::effective().as_raw())?;
            Ok(dir)
        }
    }
}

fn invalid(message: String) -> Failure {
    Failure::new(FailureKind::Invalid, message)
}

/// Neither a crontab nor a systemd unit expands `~` or `$HOME` in a variable's value. Taken as a
/// relative path, such a value would give each working directory gates of its own.
fn expand(dir: &Path) -> Result<PathBuf, Failure> {
    if dir.as_os_str().is_empty() {
        return Err(invalid("the directory of gates is empty; give its path".into()));
    }
    // The rest of a URL may be a password.
    if let Some((scheme, _)) = dir.to_string_lossy().split_once("://").filter(|_| dir.is_relative())
    {
        return Err(invalid(format!(
            "the directory of gates starts with {:?}, so it is a URL; \
             give a server's URL with --redis or ADMIT_REDIS",
            format!("{scheme}://")
        )));
    }
    // A directory that really has such a name may hold gates.
    if !dir.to_string_lossy().starts_with(['~', '$']) || dir.exists() {
        return Ok(dir.into());
    }
    let in_home = dir.strip_prefix("~").map_err(|_| {
        let message = format!("no shell has expanded the directory {dir:?}; give its full path");
        invalid(message)
    })?;
    Ok(home()?.join(in_home))
}

/// Makes the directory if need be, and returns its mode and owner, which its gates inherit.
pub(crate) fn create(dir: &Path) -> Result<Stat, Failure> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.and_then(|()| Ok(rustix::fs::stat(dir)?)).map_err(|error| io_failure("create", dir, error))
}

/// A pipe belongs to one kernel: through a network, a live holder would look dead.
pub(crate) fn check_local(dir: &Path) -> Result<(), Failure> {
    let Some(kind) = mounts::network_file_system(dir) else { return Ok(()) };
    let message = format!("{dir:?} is on {kind}; use a cluster gate, {ELSEWHERE} on a local disk");
    Err(invalid(message))
}

/// From the user database, since cron, systemd and sudo each set the environment their own way.
fn home() -> Result<PathBuf, Failure> {
    let listed = User::from_uid(Uid::effective()).ok().flatten().map(|user| user.dir);
    let home = listed.or_else(|| std::env::var_os("HOME").map(PathBuf::from));
    home.filter(|home| home.is_absolute()).ok_or_else(|| {
        let message =
            format!("user {} has no home directory; give it one, {ELSEWHERE}", Uid::effective());
        Failure::new(FailureKind::Invalid, message)
    })
}

fn check_private(dir: &Path, user: u32) -> Result<(), Failure> {
    let problem = match fs::metadata(dir) {
        Ok(found) if found.uid() != user => format!("belongs to user {}; remove it", found.uid()),
        Ok(found) if found.mode() & 0o022 != 0 => {
            "can be written by others; run `chmod go-w` on it".into()
        }
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(io_failure("read", dir, error));
        }
        _ => return Ok(()),
    };
    Err(invalid(format!("the default directory {dir:?} {problem}, {ELSEWHERE}")))
}

#[test]
fn a_default_directory_that_someone_else_owns_or_can_write_is_refused() {
    use std::os::unix::fs::PermissionsExt;

    let (dir, me) = (tempfile::tempdir().unwrap(), Uid::effective().as_raw());
    let check = |mode, user| {
        fs::set_permissions(&dir, fs::Permissions::from_mode(mode)).unwrap();
        check_private(dir.path(), user).map_err(|failure| failure.to_string())
    };
    assert_eq!(check(0o755, me), Ok(()));
    assert!(check(0o700, me + 1).unwrap_err().contains(&format!("belongs to user {me}")));
    assert!([0o720, 0o702].iter().all(|&mode| check(mode, me).unwrap_err().contains("chmod go-w")));
}
