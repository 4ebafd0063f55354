//! One piece of code on every store.

use admit::{AnyGate, Reason};
use admit_open::{Address, FailureKind, builder, names};
use admit_testkit::Server;

#[test]
fn a_gate_works_alike_at_every_kind_of_address() {
    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    for address in [server.url(), format!(" {}\n", dir.path().display())] {
        let missing = builder("g").open(&address).blocking().unwrap_err();
        assert_eq!(missing.kind(), FailureKind::NotFound);
        pollster::block_on(async {
            let gate = builder("g").slots(["a", "b"]).open(&address).await.unwrap();
            let permit = gate.acquire_for("acme").weight(2).label("export").await.unwrap();
            assert_eq!((permit.weight(), permit.slots().join(",")), (2, "a,b".into()));

            let other = builder("g").limit(9).open(&address).blocking().unwrap();
            let why = "limit is 2 and not the declared 9, since the gate has no more slots";
            assert!(other.warning().unwrap().contains(why), "{:?}", other.warning());
            assert_eq!(Some(other.holders().await.unwrap()[0].ticket), permit.ticket());
            let refused = AnyGate::from(other.clone()).acquire().no_wait().await.unwrap_err();
            assert_eq!(refused.refusal().unwrap().reason(), Reason::Full);

            permit.release().await.unwrap();
            other.set_limit(1).await.unwrap();
            let stats = gate.stats().blocking().unwrap();
            assert_eq!((stats.limit, stats.in_use), (1, 0));
            assert_eq!(names(&address.parse().unwrap()).await.unwrap(), ["g"]);
            gate.remove().await.unwrap();
        });
    }
}

#[test]
fn any_other_address_gets_the_list_of_forms_and_shows_no_password() {
    assert_eq!(" Host ".parse::<Address>().unwrap(), Address::Host);
    for address in
        ["", "gates", "./gates", "cache:6379", "me:secret@cache", "secret@cache", "pg://secret@db"]
    {
        let failure = builder("g").limit(1).open(address).blocking().unwrap_err();
        let text = failure.to_string();
        assert_eq!(failure.kind(), FailureKind::Invalid);
        assert!(["redis://", "absolute directory", "host"].iter().all(|form| text.contains(form)));
        assert!(!text.contains("secret"), "{text}");
    }
    let address: Address = "redis://:secret@cache".parse().unwrap();
    assert!(!format!("{address:?}").contains("secret"));
}
