use super::*;
use crate::process::tests::*;
#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn smoke() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(Backend::detect(true), Some(Backend::Bubblewrap));
    for backend in [Backend::Bubblewrap, Backend::Landlock] {
        let mut command = shell("echo > /var/tmp/.rollbook-smoke; echo > a && echo ok", dir.path());
        command.confinement = Some(Confinement {
            backend: Some(backend),
            writable: vec![dir.path().into()],
            protected: vec![],
            network: false,
        });
        let result = run(&processes(), command).await;
        assert!(text(&result).contains("cannot create") && text(&result).ends_with("ok\n"), "{result:?}");
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    }
}
