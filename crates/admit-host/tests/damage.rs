//! Whatever happens to the bytes of a gate's files, the gate admits nobody too many.

use std::{fs, io::Write, path::Path, time::Duration};

use admit_host::{Error, FailureKind, HostGate, Reason};

/// Each byte zeroed, with its lowest bit flipped and with all flipped, and each shorter length.
fn damaged(whole: &[u8]) -> impl Iterator<Item = (String, Vec<u8>)> {
    (0..whole.len()).flat_map(|at| {
        let with = |byte: u8| {
            (format!("byte {at} is {byte}"), [&whole[..at], &[byte], &whole[at + 1..]].concat())
        };
        let cut = (format!("cut to {at}"), whole[..at].to_vec());
        [with(0), with(whole[at] ^ 1), with(!whole[at]), cut]
    })
}

/// Emptying the file first, as `fs::write` does, would make ext4 flush it to the disk each time.
fn overwrite(path: &Path, bytes: &[u8]) {
    let mut file = fs::File::options().write(true).open(path).unwrap();
    file.write_all(bytes).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
}

/// Damages `file` in every way, in a gate of four slots of which three are held. Each time it asks
/// for more than there is. A looser declaration waits for the holders, and a key is paused.
/// `may_fail` allows the gate to give nothing, and say that it is damaged.
fn check(file: &str, may_fail: bool) {
    let dir = tempfile::tempdir().unwrap();
    let builder = HostGate::builder("g").dir(dir.path());
    let gate = builder.clone().slots(["a", "b", "c", "d"]).per_key(2).build().unwrap();
    let _holders = [gate.acquire_for("acme").weight(2), gate.acquire().label("export")]
        .map(|request| request.now().unwrap());
    builder.slots(["a", "b", "c", "d", "e"]).per_key(3).build().unwrap();
    gate.pause_key_for("paused", Duration::from_secs(3600)).unwrap();
    let path = |name| gate.path().join(name);
    let whole =
        ["settings", "lock", "slots", file].map(|name| (name, fs::read(path(name)).unwrap()));
    let restore = || {
        for (name, bytes) in &whole {
            overwrite(&path(name), bytes);
        }
    };
    for (damage, bytes) in damaged(&whole[3].1) {
        let ask = |request: admit_host::Request| {
            restore();
            overwrite(&path(file), &bytes);
            match request.now() {
                Ok(permit) => Some(Ok(permit.slots().join(","))),
                Err(Error::Refused(refusal)) => Some(Err(refusal.reason())),
                Err(Error::Failed(failure)) if failure.kind() == FailureKind::Unreadable => None,
                Err(error) => panic!("{file}, {damage}: {error}"),
            }
        };
        for (request, expected) in [
            (gate.acquire(), Ok("d".into())),
            (gate.acquire().weight(2), Err(Reason::Full)),
            (gate.acquire_for("acme"), Err(Reason::KeyFull)),
            (gate.acquire_for("paused"), Err(Reason::Paused)),
        ] {
            let answer = ask(request);
            let is_right = answer.as_ref().map_or(may_fail, |answer| *answer == expected);
            assert!(is_right, "{file}, {damage}: {answer:?}, not {expected:?}");
        }
    }
}

#[test]
fn a_damaged_lock_file_changes_no_answer() {
    check("lock", false);
}

#[test]
fn a_damaged_note_changes_no_answer() {
    check("2.note", false);
}

#[test]
fn damaged_settings_admit_nobody_too_many() {
    check("settings", true);
}

#[test]
fn a_damaged_list_of_held_slots_gives_out_none_twice() {
    check("slots", true);
}

#[test]
fn a_gate_that_has_lost_its_held_slots_works_again_when_their_holders_have_left() {
    let dir = tempfile::tempdir().unwrap();
    let gate = HostGate::builder("g").dir(dir.path()).slots(["a", "b"]).build().unwrap();
    let holder = gate.try_acquire().unwrap();
    for file in ["slots", "lock"] {
        fs::write(gate.path().join(file), "").unwrap();
    }
    fs::remove_file(gate.path().join("slots")).unwrap();
    let message = gate.try_acquire().unwrap_err().to_string();
    assert!(message.contains("lost the slots of ticket 1"), "{message}");
    assert_eq!(gate.stats().unwrap().in_use, 1);
    drop(holder);
    assert_eq!(gate.try_acquire().unwrap().slots(), ["a"]);
}

#[test]
fn a_damaged_or_lost_budget_passes_no_rate() {
    let dir = tempfile::tempdir().unwrap();
    let rate = |text: &str| text.parse::<admit::Rate>().unwrap();
    let builder = HostGate::builder("g").dir(dir.path()).rate(rate("tokens=10/day"));
    let gate = builder.rate(rate("tokens=5/day").per_key()).build().unwrap();
    let holder = gate.acquire_for("a").cost("tokens", 4).now().unwrap();
    let files = ["spent", "spent.3", "1.receipt"].map(|name| gate.path().join(name));
    let whole = files.each_ref().map(|path| fs::read(path).unwrap());
    for (path, bytes) in files.iter().zip(&whole) {
        let damages = damaged(bytes).map(|(damage, bytes)| (damage, Some(bytes)));
        for (damage, bytes) in damages.chain([("deleted".into(), None)]) {
            for (path, bytes) in files.iter().zip(&whole) {
                overwrite(path, bytes);
            }
            match bytes {
                Some(bytes) => overwrite(path, &bytes),
                None => fs::remove_file(path).unwrap(),
            }
            holder.settle("tokens", 4);
            for (request, cost) in [(gate.acquire(), 7), (gate.acquire_for("a"), 2)] {
                let refusal = request.cost("tokens", cost).now().unwrap_err().refusal().unwrap();
                assert_eq!(refusal.reason(), Reason::RateLimited, "{path:?}, {damage}");
            }
        }
    }
}
