//! Which certificates are trusted, and what a mistake about TLS is told.

use std::{path::Path, process::Command};

use admit_redis::{ClusterGate, FailureKind::Unavailable};
use admit_testkit::free_port;

use crate::support::*;

/// `ca` has signed `leaf`, which names only localhost, and `ip`, which names only its address. `own` and `other` have signed themselves.
fn certificates() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    for (name, more) in [
        ("ca", ""),
        ("own", ""),
        ("other", ""),
        ("leaf", signed),
        ("ip", &signed.replace("DNS:localhost", "IP:127.0.0.1")),
    ] {
        let words = format!(
            "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {more}"
        );
        let made =
            Command::new("openssl").args(words.split_whitespace()).current_dir(&dir).output();
        assert!(made.expect("openssl is missing; scripts/test fetches it").status.success());
    }
    dir
}

fn config(dir: &Path, name: &str, port: u16, checks_clients: &str) -> String {
    let dir = dir.display();
    format!(
        "tls-port {port}\ntls-cert-file {dir}/{name}.pem\ntls-key-file {dir}/{name}.key\n\
         tls-ca-cert-file {dir}/ca.pem\ntls-auth-clients {checks_clients}\n"
    )
}

#[track_caller]
fn refused(url: String) -> String {
    failure(builder(1, LONG).response_timeout(2 * SHORT).connect(url).blocking(), Unavailable)
}

#[test]
fn the_server_is_checked_and_the_client_can_prove_itself() {
    let (files, port) = (certificates(), free_port());
    let (_server, dir) =
        (Server::with(&config(files.path(), "leaf", port, "yes")), files.path().display());
    let (url, own) =
        (format!("rediss://localhost:{port}"), format!("cert={dir}/leaf.pem&key={dir}/leaf.key"));
    let gate = connect(&format!("{url}?ca={dir}/ca.pem&{own}"), 1, LONG);
    hands_off(&gate, &gate);
    assert!(refused(format!("{url}?{own}")).contains("option ca"));
    assert!(
        refused(format!("rediss://127.0.0.1:{port}?ca={dir}/ca.pem&{own}"))
            .contains("the URL's host")
    );
    assert!(refused(format!("{url}?ca={dir}/ca.pem")).contains("options cert and key"));
}

#[test]
fn a_self_signed_certificate_as_ca_trusts_exactly_that_certificate() {
    let (files, port) = (certificates(), free_port());
    let _server = Server::with(&config(files.path(), "own", port, "no"));
    let url = |name| format!("rediss://127.0.0.1:{port}?ca={}/{name}.pem", files.path().display());
    connect(&url("own"), 1, LONG);
    assert!(refused(url("other")).contains("option ca"));
}

#[test]
fn tls_on_one_side_only_is_pointed_out() {
    let (files, port) = (certificates(), free_port());
    let server = Server::with(&config(files.path(), "own", port, "no"));
    let text = needs_person(&format!("redis://127.0.0.1:{port}"));
    assert!(text.contains("start the URL with rediss"), "{text}");
    let text = needs_person(&format!(
        "rediss://127.0.0.1:{}?ca={}/own.pem",
        server.port(),
        files.path().display()
    ));
    assert!(text.contains("use TLS") && !text.contains("with rediss"), "{text}");
}

#[test]
fn a_primary_that_a_sentinel_names_by_address_is_verified_by_that_or_by_the_urls_host() {
    for certificate in ["leaf", "ip"] {
        let (files, [port, sentinel_port]) = (certificates(), [free_port(), free_port()]);
        let _primary = Server::with(&config(files.path(), certificate, port, "no"));
        let _sentinel = Server::sentinel_of(
            port,
            &(config(files.path(), "leaf", sentinel_port, "no") + "tls-replication yes"),
        );
        let gate = connect(
            &format!(
                "rediss+sentinel://localhost:{sentinel_port}/main?ca={}/ca.pem",
                files.path().display()
            ),
            1,
            LONG,
        );
        hands_off(&gate, &gate);
    }
}

#[test]
fn nodes_that_a_cluster_names_by_address_are_verified_by_the_urls_host() {
    let (files, ports) = (certificates(), [(); 3].map(|()| free_port()));
    let _nodes = Server::cluster_with(
        ports.map(|port| config(files.path(), "leaf", port, "no") + "tls-cluster yes"),
    );
    let url = format!("rediss://localhost:{}?ca={}/ca.pem", ports[0], files.path().display());
    for name in ["a", "b", "c"] {
        let gate =
            ClusterGate::builder(name).limit(1).lease(LONG).connect(&url).blocking().unwrap();
        hands_off(&gate, &gate);
    }
    assert_eq!(ClusterGate::names(&url).blocking().unwrap(), ["a", "b", "c"]);
}
