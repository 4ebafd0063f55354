//! What a host gate says when something is amiss.

use std::{error::Error, io};

use admit_host::HostGate;

#[test]
fn a_builder_whose_declaration_is_not_in_force_gets_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let builder = || HostGate::builder("g").dir(dir.path());
    let warning =
        |builder: admit_host::Builder| builder.build().unwrap().warning().map(String::from);
    assert_eq!(
        [builder().limit(4), builder().limit(4), builder()].map(warning),
        [None, None, None]
    );
    builder().build().unwrap().set_limit(2).unwrap();
    assert_eq!(
        warning(builder().limit(9).per_key(1)).unwrap(),
        "on the gate \"g\", limit is 2 and not the declared 9, since an operator has overridden \
         it; `reset_settings` ends the override"
    );
}

#[test]
fn a_failure_of_the_file_system_has_the_systems_error_as_its_source() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let failure = HostGate::builder("g").dir(file.path()).limit(1).build().unwrap_err();
    let source = failure.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(source.kind(), io::ErrorKind::NotADirectory);
}
