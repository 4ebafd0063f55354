#![expect(dead_code, reason = "the example's `main` would use the gates of whoever runs the tests")]

recipe!(open_a_gate_by_its_address);

#[tokio::test]
async fn the_same_code_uses_a_directory_and_a_server() {
    let (dir, server) = (tempfile::tempdir().unwrap(), admit_testkit::Server::start());
    for address in [dir.path().to_str().unwrap(), &server.url()] {
        export(address).await.unwrap();
        let gate = admit_open::builder("exports").open(address).await.unwrap();
        let stats = gate.stats().await.unwrap();
        assert_eq!((stats.limit, stats.admitted, stats.in_use), (8, 1, 0));
    }
}
