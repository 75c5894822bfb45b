#[test]
fn smoke() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a"), "x\r\ny").unwrap();
    let result = super::apply(
        "*** Begin Patch\n*** Update File: a\n x\n-y\n+z\n*** Add File: b/c\n+1\n*** End Patch",
        dir.path(),
        None,
    );
    assert_eq!(result.exit_code, Some(0), "{result:?}");
    assert_eq!(std::fs::read(dir.path().join("a")).unwrap(), b"x\r\nz");
}
