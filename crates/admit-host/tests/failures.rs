//! What a host gate says when something is amiss.

use std::{error::Error, io};

use admit_host::HostGate;

#[test]
fn a_builder_whose_settings_differ_from_the_stored_ones_gets_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let builder = || HostGate::builder("g").dir(dir.path());
    let warning =
        |builder: admit_host::Builder| builder.build().unwrap().warning().map(String::from);
    assert_eq!(
        [builder().limit(4), builder().limit(4), builder()].map(warning),
        [None, None, None]
    );
    assert_eq!(
        warning(builder().limit(9).per_key(1)).unwrap(),
        "the gate \"g\" keeps its stored limit of 4, not the builder's 9 (to change it, call \
         `set_limit`), and keeps its stored cap for each key of unlimited, not the builder's 1 \
         (to change it, call `set_per_key`)"
    );
}

#[test]
fn a_failure_of_the_file_system_has_the_systems_error_as_its_source() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let failure = HostGate::builder("g").dir(file.path()).limit(1).build().unwrap_err();
    let source = failure.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(source.kind(), io::ErrorKind::NotADirectory);
}
