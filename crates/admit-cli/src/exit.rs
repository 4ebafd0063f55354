//! How the command ends.

use std::process::ExitCode;

/// The gate said no, or a drain timed out. It is `EX_TEMPFAIL` of sysexits.h.
pub(crate) const REFUSED: u8 = 75;
/// admit itself failed, as with `env` and `timeout`.
pub(crate) const FAILED: u8 = 125;

/// An error is printed, and the command exits with [`FAILED`].
pub(crate) type Result<T = ExitCode> = std::result::Result<T, Box<dyn std::error::Error>>;
