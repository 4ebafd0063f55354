//! The `checksum` example, as a process, beside `sha256sum`.
#![cfg(target_os = "linux")]

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    process::{Command, Stdio},
};

/// `cargo test` builds the examples beside the tests, unless it is told to run only some tests.
fn checksum() -> Command {
    let test = std::env::current_exe().unwrap();
    let example: PathBuf = test.parent().unwrap().with_file_name("examples").join("checksum");
    assert!(example.exists(), "run `cargo build --example checksum` first");
    Command::new(example)
}

#[test]
fn it_prints_what_sha256sum_prints() {
    let dir = tempfile::tempdir().unwrap();
    let mib = 1 << 20;
    let files: [(&[u8], usize); 7] = [
        (b"a empty", 0),
        (b"b\\slash", 1),
        (b"c\nnewline", 4096),
        (b"d\xff", mib - 1),
        (b"e", mib),
        (b"f/above the budget", 3 * mib + 5),
        (b"g", mib / 2),
    ];
    fs::create_dir(dir.path().join("f")).unwrap();
    std::os::unix::fs::symlink("e", dir.path().join("link")).unwrap();
    let paths = files.map(|(name, size)| {
        let path = dir.path().join(OsStr::from_bytes(name));
        fs::write(&path, (0..size).map(|n| (n % 251) as u8).collect::<Vec<_>>()).unwrap();
        path
    });

    let ours = checksum().arg(dir.path()).arg("1").output().unwrap();
    assert_eq!(ours.stdout, Command::new("sha256sum").args(paths).output().unwrap().stdout);
    assert!(ours.status.success());
    assert!(String::from_utf8_lossy(&ours.stderr).contains("0 of 1048576 in use, 0 waiting"));
}

#[test]
fn bad_arguments_are_named() {
    for (arguments, code, message) in [
        (&["no-such-dir"][..], 1, "no-such-dir"),
        (&[".", "0"], 2, "\"0\" is no budget"),
        (&[], 2, "usage:"),
    ] {
        let output = checksum().args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
    }
}

#[test]
fn an_interrupt_closes_and_drains_the_gate() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a"), "small").unwrap();
    fs::File::create(dir.path().join("b")).unwrap().set_len(1 << 36).unwrap();
    let mut command = checksum();
    let command = command.arg(dir.path()).arg("1").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();

    let kill = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(130), &b""[..]));
    assert!(String::from_utf8_lossy(&output.stderr).contains(": 0 of 1048576 in use"));
}
